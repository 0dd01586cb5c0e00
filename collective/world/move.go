package world

import (
	"context"

	"github.com/huddle/huddle/collective"
)

// Broadcast returns a copy of root's src for every rank, root included.
func Broadcast[T any](ctx context.Context, w *World, src []T, root int) ([][]T, Stats, error) {
	length := func(int) int { return len(src) }
	return produce(ctx, w, "broadcast", w.checkRank("root", root), length, func(c *collective.Comm, dst []T) error {
		if c.Rank() != root {
			return collective.Broadcast(ctx, c, dst, root)
		}
		copy(dst, src)
		return collective.Broadcast(ctx, c, src, root)
	})
}

// AllGather returns, for every rank, all the buffers joined in rank order. Their
// lengths may differ.
func AllGather[T any](ctx context.Context, w *World, src [][]T) ([][]T, Stats, error) {
	counts := lengths(src)
	length := func(int) int { return sum(counts) }
	return produce(ctx, w, "allgather", w.checkEntries("src", len(src)), length, func(c *collective.Comm, dst []T) error {
		return collective.AllGatherV(ctx, c, dst, src[c.Rank()], counts)
	})
}

// Gather returns all the buffers joined in rank order, as root's result. Their
// lengths may differ.
func Gather[T any](ctx context.Context, w *World, src [][]T, root int) ([]T, Stats, error) {
	counts := lengths(src)
	length := func(int) int { return sum(counts) }
	return produceAt(ctx, w, "gather", w.checkEntries("src", len(src)), root, length, func(c *collective.Comm, dst []T) error {
		return collective.GatherV(ctx, c, dst, src[c.Rank()], counts, root)
	})
}

// Scatter returns a copy of each rank's [collective.Shard] of root's src.
func Scatter[T any](ctx context.Context, w *World, src []T, root int) ([][]T, Stats, error) {
	length := func(rank int) int { return w.shardLen(len(src), rank) }
	return produce(ctx, w, "scatter", w.checkRank("root", root), length, func(c *collective.Comm, dst []T) error {
		return collective.Scatter(ctx, c, dst, src, root)
	})
}

// AllToAll returns, for each rank r, part r of every buffer, joined in rank order.
// The buffers have one length, which the number of ranks divides.
func AllToAll[T any](ctx context.Context, w *World, src [][]T) ([][]T, Stats, error) {
	length := func(rank int) int { return len(src[rank]) }
	return produce(ctx, w, "alltoall", checkEqual(w, "src", src), length, func(c *collective.Comm, dst []T) error {
		return collective.AllToAll(ctx, c, dst, src[c.Rank()])
	})
}

// AllToAllV is [AllToAll] with parts of any length: each rank s sends its next
// sendCounts[s][r] elements to each rank r in turn. Row s adds up to len(src[s]).
func AllToAllV[T any](ctx context.Context, w *World, src [][]T, sendCounts [][]int) ([][]T, Stats, error) {
	recvCounts, bad := w.transpose(sendCounts, lengths(src))
	length := func(rank int) int { return sum(recvCounts[rank]) }
	return produce(ctx, w, "alltoallv", bad, length, func(c *collective.Comm, dst []T) error {
		r := c.Rank()
		return collective.AllToAllV(ctx, c, dst, src[r], recvCounts[r], sendCounts[r])
	})
}
