package simd

// This file turns slices into the addresses that the kernels take. That is
// sound because elements hold no pointers, callers have checked the lengths,
// and no address outlives the call that it is made for.

import (
	"unsafe"

	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/kernel"
	"github.com/huddle/huddle/internal/machine/region"
)

// AsBFloat16 returns s as a slice of [BFloat16] that shares its memory, length
// and capacity. Use it for raw bits, or for another package's bfloat16 type.
func AsBFloat16[T ~uint16](s []T) []BFloat16 {
	return unsafe.Slice((*BFloat16)(address(s)), cap(s))[:len(s)]
}

func address[T any](s []T) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(s)) }

// overlapInPart reports whether a and b share some memory, without being the same slice.
func overlapInPart[A, B any](a []A, b []B) bool {
	x, y := buffer.Bytes(a), buffer.Bytes(b)
	return !buffer.Same(x, y) && region.Overlap(x, y)
}

func reduce[T Number](t kernel.Type, op kernel.Op, dst []T, srcs [][]T) {
	var stack [64]unsafe.Pointer
	addresses := stack[:0]
	for _, src := range srcs {
		addresses = append(addresses, address(src))
	}
	kernel.Reduce(t, op, []unsafe.Pointer{address(dst)}, addresses, len(dst))
}
