//go:build !mpich

package libmpi

// #cgo pkg-config: ompi-c
import "C"

const quietBeforeFinalize = 0
