//go:build mpich

package native

// This needs a file of its own: the build cache ignores a tag on a #cgo line.

// #cgo pkg-config: mpich
import "C"
