// Package collective combines and exchanges slices among the ranks of a job on
// one machine, through shared memory.
//
// Ranks are processes ([Join], [JoinEnv]) or goroutines ([Local], [Run]). Each
// holds a [Comm], and all call the same collectives on it in the same order, one
// at a time:
//
//	c, err := collective.JoinEnv(ctx)
//	...
//	err = collective.AllReduce(ctx, c, gradients, collective.Mean)
//
// # Results
//
// Element i of a reduction is ((x0 op x1) op x2) ... in rank order, with the same
// bits on every rank, in every run, at every length and on every CPU. [Float16]
// and [BFloat16] accumulate in float32 and round once.
//
// # Buffers
//
// Any slice will do, if its elements hold no pointers. Memory from [Alloc] makes
// large calls faster between processes, because peers can reach it without a copy.
// Only dst changes. A call is in place when dst is src, or when one is exactly this
// rank's part of the other; any other overlap is invalid. A buffer that only the
// root uses is ignored elsewhere, and may be nil. [AllocShared] has the rule for memory
// that several ranks pass.
//
// # Failure
//
// Every operation returns an [*Error] that names the ranks at fault.
//
// If ranks disagree about a call, or one passes a bad argument, the call fails
// on all of them with [ErrMismatch] or [ErrInvalid]. No buffer has changed, and
// the Comm still works.
//
// If a collective loses a rank, or its context ends, the Comm is broken: that
// call's dst is undefined, and it and all later calls return the same error. The
// call may have succeeded on other ranks. [Comm.Shrink] gives the survivors a new
// Comm. A context's deadline replaces [Config.Timeout].
package collective

import "github.com/huddle/huddle/simd"

type (
	// Number is the element types that an [Op] can reduce.
	Number = simd.Number
	// Op is a reduction operator.
	Op = simd.Op
	// Float16 is an IEEE 754 half-precision number. Make slices of it with
	// [simd.Convert], or one with Fromfloat32 of github.com/x448/float16.
	Float16 = simd.Float16
	// BFloat16 is a float32 cut to its top 16 bits. Make slices of it with
	// [simd.Convert], or one with [simd.NewBFloat16].
	BFloat16 = simd.BFloat16
)

// The operators. Mean takes floats only, and And, Or and Xor integers only.
const (
	Sum     = simd.Sum
	Mean    = simd.Mean
	Product = simd.Product
	Min     = simd.Min
	Max     = simd.Max
	And     = simd.And
	Or      = simd.Or
	Xor     = simd.Xor
)
