package collective

import (
	"context"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/op"
)

// Shard returns the bounds of one rank's part of n elements. The parts are in
// rank order, and the first n%size ranks get one more element than the rest.
func Shard(n, rank, size int) (lo, hi int) { return op.Shard(n, rank, size) }

// Broadcast copies the root's buf to every other rank's, which has the same length.
func Broadcast[T any](ctx context.Context, c *Comm, buf []T, root int) error {
	return c.do(ctx, on(&op.Call{Kind: layout.Broadcast, Root: root}, buf, []T(nil)))
}

// BroadcastMany is [Broadcast] for each of bufs, as one collective. Ranks must agree on
// the length of each, and only the root's may overlap.
func BroadcastMany[T any](ctx context.Context, c *Comm, bufs [][]T, root int) error {
	return c.do(ctx, onMany(&op.Call{Kind: layout.Broadcast, Each: true, Root: root}, bufs, nil))
}

// AllGather sets dst, on every rank, to all ranks' src in rank order. src is as
// long as this rank's [Shard] of dst.
func AllGather[T any](ctx context.Context, c *Comm, dst, src []T) error {
	return c.do(ctx, on(&op.Call{Kind: layout.AllGather}, dst, src))
}

// AllGatherV is [AllGather] where rank r gives counts[r] elements. Every rank
// passes all the counts, and they add up to len(dst).
func AllGatherV[T any](ctx context.Context, c *Comm, dst, src []T, counts []int) error {
	return c.do(ctx, on(&op.Call{Kind: layout.AllGatherV, Counts: borrowed(counts)}, dst, src))
}

// AllGatherMany is [AllGather] for each pair of dsts[i] and srcs[i], as one collective. With
// a pair for each row, it gathers a matrix along its last dimension. Ranks must agree on the
// length of each of dsts. A pair may be in place. Any other overlap with one of dsts gets
// [ErrInvalid].
func AllGatherMany[T any](ctx context.Context, c *Comm, dsts, srcs [][]T) error {
	return c.do(ctx, onMany(&op.Call{Kind: layout.AllGather, Each: true}, dsts, srcs))
}

// Gather sets dst, on the root, to all ranks' src in rank order. src is as long as
// this rank's [Shard] of the root's dst. Other ranks' dst is ignored.
func Gather[T any](ctx context.Context, c *Comm, dst, src []T, root int) error {
	return c.do(ctx, on(&op.Call{Kind: layout.Gather, Root: root}, dst, src))
}

// GatherV is [Gather] where rank r gives counts[r] elements. Every rank passes all
// the counts, and they add up to the root's len(dst).
func GatherV[T any](ctx context.Context, c *Comm, dst, src []T, counts []int, root int) error {
	return c.do(ctx, on(&op.Call{Kind: layout.GatherV, Counts: borrowed(counts), Root: root}, dst, src))
}

// Scatter sets dst to this rank's [Shard] of the root's src. Other ranks' src is
// ignored.
func Scatter[T any](ctx context.Context, c *Comm, dst, src []T, root int) error {
	return c.do(ctx, on(&op.Call{Kind: layout.Scatter, Root: root}, dst, src))
}

// ScatterV is [Scatter] where rank r gets counts[r] elements. Every rank passes all
// the counts, and they add up to the root's len(src).
func ScatterV[T any](ctx context.Context, c *Comm, dst, src []T, counts []int, root int) error {
	return c.do(ctx, on(&op.Call{Kind: layout.ScatterV, Counts: borrowed(counts), Root: root}, dst, src))
}

// AllToAll sends part r of src to rank r, and puts what rank r sends in part r of
// dst. The buffers have the same length, which the number of ranks divides.
func AllToAll[T any](ctx context.Context, c *Comm, dst, src []T) error {
	return c.do(ctx, on(&op.Call{Kind: layout.AllToAll}, dst, src))
}

// AllToAllV sends the next sendCounts[r] elements of src to each rank r in turn,
// and puts the recvCounts[r] that each sends in dst, in rank order. The counts add
// up to the buffers' lengths. It has no form in place, so any overlap gets [ErrInvalid].
func AllToAllV[T any](ctx context.Context, c *Comm, dst, src []T, recvCounts, sendCounts []int) error {
	return c.do(ctx, on(&op.Call{Kind: layout.AllToAllV, Counts: borrowed(recvCounts), SendCounts: borrowed(sendCounts)}, dst, src))
}
