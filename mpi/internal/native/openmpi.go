//go:build !mpich

package native

// #cgo pkg-config: ompi-c
import "C"
