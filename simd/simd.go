// Package simd reduces and converts slices of numbers with vector instructions:
// AVX2 on amd64, NEON on arm64, and plain Go elsewhere.
//
// A result depends only on the operands and their order, never on the
// instruction set, the length, the alignment, or a floating-point mode that C
// code has set. (With the purego tag such a mode is an error.) Calls are safe from
// several goroutines at once, as long as none writes what another reads or writes.
package simd

import (
	"errors"
	"fmt"

	"github.com/huddle/huddle/internal/machine/kernel"
)

// Reduce combines srcs element by element, from left to right:
//
//	dst[i] = (srcs[0][i] op srcs[1][i]) op srcs[2][i] ...
//
// [Float16] and [BFloat16] accumulate in float32 and round once, to nearest
// even. [Mean] divides the sum by len(srcs) before that rounding. The sign and
// payload of a NaN result are unspecified.
//
// It takes one or more sources, each as long as dst. dst may be one of them, and
// any other overlap with it is an error. When Reduce returns an error, dst is
// unchanged. A call on up to 64 reused sources allocates nothing.
func Reduce[T Number](op Op, dst []T, srcs ...[]T) error {
	t := kernel.TypeOf[T]()
	if err := kernel.Check(t, kernel.Op(op)); err != nil {
		return fmt.Errorf("simd: reduce: %w", err)
	}
	if len(srcs) == 0 {
		return errors.New("simd: reduce: no sources; pass at least one")
	}
	for i, src := range srcs {
		if len(src) != len(dst) {
			return fmt.Errorf("simd: reduce: source %d has %d elements and dst has %d; the lengths must be equal",
				i, len(src), len(dst))
		}
		if overlapInPart(dst, src) {
			return fmt.Errorf("simd: reduce: dst overlaps part of source %d; pass the same slice or a separate one", i)
		}
	}
	reduce(t, kernel.Op(op), dst, srcs)
	return nil
}

// Convert sets dst[i] to the value of src[i], rounded once, to nearest even.
// Subnormals are kept, a value too large for D becomes an infinity, and a NaN
// stays a NaN.
//
// The slices have one length. They may be exactly the same memory, and any other
// overlap is an error. When Convert returns an error, dst is unchanged.
func Convert[D, S Float](dst []D, src []S) error {
	if len(src) != len(dst) {
		return fmt.Errorf("simd: convert: src has %d elements and dst has %d; the lengths must be equal", len(src), len(dst))
	}
	if overlapInPart(dst, src) {
		return errors.New("simd: convert: dst overlaps part of src; pass a separate slice")
	}
	if err := kernel.Check(kernel.TypeOf[D](), kernel.Sum); err != nil { // for the thread's mode
		return fmt.Errorf("simd: convert: %w", err)
	}
	kernel.Convert(kernel.TypeOf[D](), address(dst), kernel.TypeOf[S](), address(src), len(dst))
	return nil
}

// Level returns the kernels in use: "avx2", "neon" or "generic".
//
// It is the best that the CPU can run, unless the program was built with the
// purego tag or started with HUDDLE_SIMD=generic. A value of HUDDLE_SIMD that
// names no level the CPU can run is ignored.
//
// At "avx2", sums of floats use AVX-512 on recent CPUs that have it, unless
// HUDDLE_SIMD is avx2.
func Level() string {
	if level := kernel.Level(); level != "avx512" {
		return level
	}
	return "avx2"
}
