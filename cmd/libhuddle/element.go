//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/huddle/huddle/internal/machine/kernel"
	"github.com/huddle/huddle/internal/op"
)

// types keeps the header's numbers, which are fixed, apart from the kernels'.
var types = [...]kernel.Type{
	C.HUDDLE_INT8: kernel.Int8, C.HUDDLE_INT16: kernel.Int16, C.HUDDLE_INT32: kernel.Int32, C.HUDDLE_INT64: kernel.Int64,
	C.HUDDLE_UINT8: kernel.Uint8, C.HUDDLE_UINT16: kernel.Uint16, C.HUDDLE_UINT32: kernel.Uint32, C.HUDDLE_UINT64: kernel.Uint64,
	C.HUDDLE_FLOAT16: kernel.Float16, C.HUDDLE_BFLOAT16: kernel.BFloat16, C.HUDDLE_FLOAT32: kernel.Float32, C.HUDDLE_FLOAT64: kernel.Float64,
	C.HUDDLE_BOOL: kernel.Bool, C.HUDDLE_COMPLEX64: kernel.Complex64, C.HUDDLE_COMPLEX128: kernel.Complex128,
}

// A badType is a number that is no huddle_type. Leaving its text until later lets typeOf be inlined.
type badType uint32

func (t badType) Error() string { return fmt.Sprintf("%d is not a huddle_type", uint32(t)) }

func typeOf(t C.huddle_type) (*op.Type, error) {
	if t == 0 || int(t) >= len(types) {
		return nil, badType(t)
	}
	return op.NumberType(types[t]), nil
}

// maxBytes is more than an address space holds, and far from overflowing an int.
const maxBytes = 1 << 47

// memory returns the bytes of a caller's elements.
func memory(data unsafe.Pointer, count C.size_t, t *op.Type) ([]byte, error) {
	switch size := t.Elem.Size(); {
	case count > maxBytes || int(count)*size > maxBytes || uintptr(int(count)*size) > ^uintptr(data):
		return nil, fmt.Errorf("no buffer has %d elements of %v at %#x", count, t, uintptr(data))
	case data == nil && count > 0:
		return nil, fmt.Errorf("a buffer of %d elements is null", count)
	default:
		return unsafe.Slice((*byte)(data), int(count)*size), nil
	}
}
