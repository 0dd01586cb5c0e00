package collective

import (
	"context"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/kernel"
	"github.com/huddle/huddle/internal/op"
	"github.com/huddle/huddle/simd"
)

// AllReduce replaces buf, on every rank, with the reduction of all ranks' buf.
func AllReduce[T Number](ctx context.Context, c *Comm, buf []T, operator Op) error {
	return c.do(ctx, on(&op.Call{Kind: layout.AllReduce, Op: kernel.Op(operator)}, buf, buf))
}

// AllReduceTo sets dst, on every rank, to the reduction of all ranks' src. The
// two have the same length.
func AllReduceTo[T Number](ctx context.Context, c *Comm, dst, src []T, operator Op) error {
	return c.do(ctx, on(&op.Call{Kind: layout.AllReduce, Op: kernel.Op(operator)}, dst, src))
}

// AllReduceFunc is [AllReduce] with the caller's own operator, which sets acc[i]
// to the combination of acc[i] and next[i]. It is applied in rank order, so it
// need not be commutative or associative.
//
// combine must work element by element and be the same on all ranks, because it is
// called on any chunk and on any rank. The slices are lent until it returns, and next
// only for reading: it may be a rank's own src. If it panics, the Comm is aborted.
func AllReduceFunc[T any](ctx context.Context, c *Comm, buf []T, combine func(acc, next []T)) error {
	return c.do(ctx, with(on(&op.Call{Kind: layout.AllReduce}, buf, buf), combine))
}

// AllReduceMany is [AllReduce] on bufs as if they were concatenated, so ranks need
// agree only on the total length. Slices that overlap get [ErrInvalid].
func AllReduceMany[T Number](ctx context.Context, c *Comm, bufs [][]T, operator Op) error {
	return c.do(ctx, onMany(&op.Call{Kind: layout.AllReduce, Op: kernel.Op(operator)}, bufs, bufs))
}

// Reduce sets dst, on the root, to the reduction of all ranks' src. Other ranks'
// dst is ignored.
func Reduce[T Number](ctx context.Context, c *Comm, dst, src []T, operator Op, root int) error {
	return c.do(ctx, on(&op.Call{Kind: layout.Reduce, Op: kernel.Op(operator), Root: root}, dst, src))
}

// ReduceFunc is [Reduce] with the caller's own operator. See [AllReduceFunc].
func ReduceFunc[T any](ctx context.Context, c *Comm, dst, src []T, combine func(acc, next []T), root int) error {
	return c.do(ctx, with(on(&op.Call{Kind: layout.Reduce, Root: root}, dst, src), combine))
}

// ReduceScatter sets dst to this rank's [Shard] of the reduction of all ranks' src.
func ReduceScatter[T Number](ctx context.Context, c *Comm, dst, src []T, operator Op) error {
	return c.do(ctx, on(&op.Call{Kind: layout.ReduceScatter, Op: kernel.Op(operator)}, dst, src))
}

// ReduceScatterV is [ReduceScatter] where rank r gets counts[r] elements. Every
// rank passes all the counts, and they add up to len(src).
func ReduceScatterV[T Number](ctx context.Context, c *Comm, dst, src []T, counts []int, operator Op) error {
	return c.do(ctx, on(&op.Call{Kind: layout.ReduceScatterV, Op: kernel.Op(operator), Counts: borrowed(counts)}, dst, src))
}

// ReduceScatterFunc is [ReduceScatter] with the caller's own operator. See
// [AllReduceFunc].
func ReduceScatterFunc[T any](ctx context.Context, c *Comm, dst, src []T, combine func(acc, next []T)) error {
	return c.do(ctx, with(on(&op.Call{Kind: layout.ReduceScatter}, dst, src), combine))
}

// Scan sets dst, on rank r, to the reduction of the src of ranks 0 to r, inclusive.
// With [Mean] that is their sum divided by r+1.
func Scan[T Number](ctx context.Context, c *Comm, dst, src []T, operator Op) error {
	return c.do(ctx, on(&op.Call{Kind: layout.Scan, Op: kernel.Op(operator)}, dst, src))
}

// ReduceScatterMany is [ReduceScatter] for each pair of dsts[i] and srcs[i], as one
// collective. Ranks must agree on the length of each of srcs. A pair may be in place. Any
// other overlap with one of dsts gets [ErrInvalid].
func ReduceScatterMany[T Number](ctx context.Context, c *Comm, dsts, srcs [][]T, operator Op) error {
	return c.do(ctx, onMany(&op.Call{Kind: layout.ReduceScatter, Each: true, Op: kernel.Op(operator)}, dsts, srcs))
}

// AllReduceScaled sets dst, on every rank, to the sum of all ranks' src times scale,
// rounded once into D. The sum is in rank order. It and the product are in float32, or in
// float64 if either type is. Ranks must agree on scale, which is not NaN, and on both types.
//
// It can be in place only if the types have the same size.
func AllReduceScaled[D, S simd.Float](ctx context.Context, c *Comm, dst []D, src []S, scale float64) error {
	return c.do(ctx, on(&op.Call{Kind: layout.AllReduce, Op: kernel.Sum, Into: op.TypeOf[D](), Scale: scale}, dst, src))
}

// ReduceScatterScaled sets dst to this rank's [Shard] of what [AllReduceScaled] gives.
func ReduceScatterScaled[D, S simd.Float](ctx context.Context, c *Comm, dst []D, src []S, scale float64) error {
	return c.do(ctx, on(&op.Call{Kind: layout.ReduceScatter, Op: kernel.Sum, Into: op.TypeOf[D](), Scale: scale}, dst, src))
}
