package world

import (
	"context"

	"github.com/huddle/huddle/collective"
)

// AllReduce replaces every rank's buffer with the reduction of them all, in rank
// order. The buffers have one length, and must not overlap.
func AllReduce[T collective.Number](ctx context.Context, w *World, bufs [][]T, op collective.Op) (Stats, error) {
	return allReduce(ctx, w, bufs, func(c *collective.Comm, buf []T) error {
		return collective.AllReduce(ctx, c, buf, op)
	})
}

// AllReduceFunc is [AllReduce] with the caller's own operator, as described at
// [collective.AllReduceFunc]. combine runs on several goroutines at once, and must
// not start an operation on w. If it panics, the call returns that as an error.
func AllReduceFunc[T any](ctx context.Context, w *World, bufs [][]T, combine func(acc, next []T)) (Stats, error) {
	return allReduce(ctx, w, bufs, func(c *collective.Comm, buf []T) error {
		return collective.AllReduceFunc(ctx, c, buf, combine)
	})
}

func allReduce[T any](ctx context.Context, w *World, bufs [][]T, do part[T]) (Stats, error) {
	const op = "allreduce"
	err := checkEqual(w, "bufs", bufs)
	if err == nil {
		err = checkDisjoint(bufs)
	}
	if err != nil {
		return Stats{}, failure(op, err)
	}
	return update(ctx, w, op, bufs, do)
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
	return reduce(ctx, w, src, root, func(c *collective.Comm, dst []T) error {
		return collective.ReduceFunc(ctx, c, dst, src[c.Rank()], combine, root)
	})
}

func reduce[T any](ctx context.Context, w *World, src [][]T, root int, do part[T]) ([]T, Stats, error) {
	const op = "reduce"
	if err := checkEqual(w, "src", src); err != nil {
		return refuse[[]T](op, err)
	}
	return produceAt(ctx, w, op, len(src[0]), root, do)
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
	return reduceScatter(ctx, w, src, func(c *collective.Comm, dst []T) error {
		return collective.ReduceScatterFunc(ctx, c, dst, src[c.Rank()], combine)
	})
}

func reduceScatter[T any](ctx context.Context, w *World, src [][]T, do part[T]) ([][]T, Stats, error) {
	const op = "reducescatter"
	if err := checkEqual(w, "src", src); err != nil {
		return refuse[[][]T](op, err)
	}
	return produce(ctx, w, op, shards(len(src[0]), w.size), do)
}
