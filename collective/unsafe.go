package collective

import (
	"unsafe"

	"github.com/huddle/huddle/internal/op"
)

// The engine keeps a call's buffers while it runs, so the compiler assumes that it keeps
// all that an op.Call points to. A caller's list of counts or of slices, or its combine
// function, would then move to the heap, at the price of an allocation in every call.
//
// In fact those are only read, through variables on the calling goroutine's stack, which
// the runtime corrects if that stack moves. So they may be hidden from escape analysis.

// borrowed returns v, which is a slice or a function, by way of its bits. The stack cannot
// move in between, because there is no call, not even to the race detector.
//
//go:norace
//go:nocheckptr
func borrowed[T any](v T) T {
	address := uintptr(unsafe.Pointer(&v))
	return **(**T)(unsafe.Pointer(&address))
}

// list returns the Buffer of a caller's list of slices. Only the list itself is borrowed.
// The engine does keep the slices, and peers may use them, so they must not be on a stack.
func list[T any](pieces [][]T) op.Buffer {
	if never {
		kept = unsafe.Pointer(&pieces[0][0])
	}
	return op.List(borrowed(pieces))
}

// These show escape analysis a way to the heap that is not taken.
var (
	never bool
	kept  unsafe.Pointer //nolint:unused // Only the store matters.
)
