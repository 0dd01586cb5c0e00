package world

import (
	"context"

	"github.com/huddle/huddle/collective"
)

// Broadcast returns a copy of root's src for every rank, root included.
func Broadcast[T any](ctx context.Context, w *World, src []T, root int) ([][]T, Stats, error) {
	const op = "broadcast"
	if err := w.checkRank("root", root); err != nil {
		return refuse[[][]T](op, err)
	}
	return produce(ctx, w, op, []int{len(src)}, func(c *collective.Comm, dst []T) error {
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
	const op = "allgather"
	if err := w.checkEntries("src", len(src)); err != nil {
		return refuse[[][]T](op, err)
	}
	counts := lengths(src)
	return produce(ctx, w, op, []int{sum(counts)}, func(c *collective.Comm, dst []T) error {
		return collective.AllGatherV(ctx, c, dst, src[c.Rank()], counts)
	})
}

// Gather returns all the buffers joined in rank order, as root's result. Their
// lengths may differ.
func Gather[T any](ctx context.Context, w *World, src [][]T, root int) ([]T, Stats, error) {
	const op = "gather"
	if err := w.checkEntries("src", len(src)); err != nil {
		return refuse[[]T](op, err)
	}
	counts := lengths(src)
	return produceAt(ctx, w, op, sum(counts), root, func(c *collective.Comm, dst []T) error {
		return collective.GatherV(ctx, c, dst, src[c.Rank()], counts, root)
	})
}

// Scatter returns a copy of each rank's [collective.Shard] of root's src.
func Scatter[T any](ctx context.Context, w *World, src []T, root int) ([][]T, Stats, error) {
	const op = "scatter"
	if err := w.checkRank("root", root); err != nil {
		return refuse[[][]T](op, err)
	}
	return produce(ctx, w, op, shards(len(src), w.size), func(c *collective.Comm, dst []T) error {
		return collective.Scatter(ctx, c, dst, src, root)
	})
}

// AllToAll returns, for each rank r, part r of every buffer, joined in rank order.
// The buffers have one length, which the number of ranks divides.
func AllToAll[T any](ctx context.Context, w *World, src [][]T) ([][]T, Stats, error) {
	const op = "alltoall"
	if err := checkEqual(w, "src", src); err != nil {
		return refuse[[][]T](op, err)
	}
	return produce(ctx, w, op, lengths(src), func(c *collective.Comm, dst []T) error {
		return collective.AllToAll(ctx, c, dst, src[c.Rank()])
	})
}

// AllToAllV is [AllToAll] with parts of any length: each rank s sends its next
// sendCounts[s][r] elements to each rank r in turn. Row s adds up to len(src[s]).
func AllToAllV[T any](ctx context.Context, w *World, src [][]T, sendCounts [][]int) ([][]T, Stats, error) {
	const op = "alltoallv"
	if err := w.checkEntries("src", len(src)); err != nil {
		return refuse[[][]T](op, err)
	}
	recvCounts, err := w.transpose(sendCounts, lengths(src))
	if err != nil {
		return refuse[[][]T](op, err)
	}
	lens := make([]int, w.size)
	for r, counts := range recvCounts {
		lens[r] = sum(counts)
	}
	return produce(ctx, w, op, lens, func(c *collective.Comm, dst []T) error {
		r := c.Rank()
		return collective.AllToAllV(ctx, c, dst, src[r], recvCounts[r], sendCounts[r])
	})
}
