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

// A badType is a number that is no huddle_type. Leaving its text until later lets typeOf be inlined.
type badType uint32

func (t badType) Error() string { return fmt.Sprintf("%d is not a huddle_type", uint32(t)) }

// typeOf relies on the header's numbers being the kernels', as package tensor's are.
func typeOf(t C.huddle_type) (*op.Type, error) {
	if t == 0 || t > C.HUDDLE_COMPLEX128 {
		return nil, badType(t)
	}
	return op.NumberType(kernel.Type(t)), nil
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
