package world

import (
	"context"

	"github.com/huddle/huddle/collective"
)

// AllReduce replaces every rank's buffer with the reduction of them all, in rank
// order. The buffers have one length.
func AllReduce[T collective.Number](ctx context.Context, w *World, bufs [][]T, op collective.Op) (Stats, error) {
	return update(ctx, w, "allreduce", checkEqual(w, "bufs", bufs), bufs, func(c *collective.Comm, buf []T) error {
		return collective.AllReduce(ctx, c, buf, op)
	})
}

// AllReduceFunc is [AllReduce] with the caller's own operator, as described at
// [collective.AllReduceFunc]. combine runs on several goroutines at once. If it panics,
// the call returns that as an error. The call has w's turn meanwhile, so a collective or a
// message on w from within combine gets [collective.ErrInvalid].
func AllReduceFunc[T any](ctx context.Context, w *World, bufs [][]T, combine func(acc, next []T)) (Stats, error) {
	return update(ctx, w, "allreduce", checkEqual(w, "bufs", bufs), bufs, withCombine(w, func(c *collective.Comm, buf []T) error {
		return collective.AllReduceFunc(ctx, c, buf, combine)
	}))
}

// Reduce returns the reduction of the ranks' buffers, which have one length, as
// root's result.
func Reduce[T collective.Number](ctx context.Context, w *World, src [][]T, op collective.Op, root int) ([]T, Stats, error) {
	return reduce(ctx, w, src, root, func(c *collective.Comm, dst []T) error {
		return collective.Reduce(ctx, c, dst, src[c.Rank()], op, root)
	})
}

// ReduceFunc is [Reduce] with the caller's own operator. See [AllReduceFunc].
func ReduceFunc[T any](ctx context.Context, w *World, src [][]T, combine func(acc, next []T), root int) ([]T, Stats, error) {
	return reduce(ctx, w, src, root, withCombine(w, func(c *collective.Comm, dst []T) error {
		return collective.ReduceFunc(ctx, c, dst, src[c.Rank()], combine, root)
	}))
}

func reduce[T any](ctx context.Context, w *World, src [][]T, root int, do part[T]) ([]T, Stats, error) {
	return produceAt(ctx, w, "reduce", checkEqual(w, "src", src), root, func(rank int) int { return len(src[rank]) }, do)
}

// ReduceScatter reduces the ranks' buffers, which have one length, and returns each
// rank's [collective.Shard] of the result.
func ReduceScatter[T collective.Number](ctx context.Context, w *World, src [][]T, op collective.Op) ([][]T, Stats, error) {
	return reduceScatter(ctx, w, src, func(c *collective.Comm, dst []T) error {
		return collective.ReduceScatter(ctx, c, dst, src[c.Rank()], op)
	})
}

// ReduceScatterFunc is [ReduceScatter] with the caller's own operator. See
// [AllReduceFunc].
func ReduceScatterFunc[T any](ctx context.Context, w *World, src [][]T, combine func(acc, next []T)) ([][]T, Stats, error) {
	return reduceScatter(ctx, w, src, withCombine(w, func(c *collective.Comm, dst []T) error {
		return collective.ReduceScatterFunc(ctx, c, dst, src[c.Rank()], combine)
	}))
}

func reduceScatter[T any](ctx context.Context, w *World, src [][]T, do part[T]) ([][]T, Stats, error) {
	length := func(rank int) int { return w.shardLen(len(src[rank]), rank) }
	return produce(ctx, w, "reducescatter", checkEqual(w, "src", src), length, do)
}
