package world

import (
	"cmp"
	"context"

	"github.com/huddle/huddle/collective"
)

// Stats describes one call. It is zero if the call failed.
type Stats struct {
	// Path is how the data travelled: a collective's path as in [collective.Stats],
	// "message" for [SendRecv], or "device" for [Download] and [Upload].
	Path        string
	Steps       int64 // times that the ranks waited for each other in a collective
	Bytes       int64 // moved into the results, over all ranks
	KernelCalls int64 // of a reduction kernel or the caller's function, over all ranks
}

// A part is one rank's part of a collective, which leaves its result in dst.
type part[T any] func(c *collective.Comm, dst []T) error

// update runs a collective whose results go to bufs. Here and below, bad is what is wrong with
// the arguments. Unless it is nil, it is returned, and no function is called.
func update[T any](ctx context.Context, w *World, op string, bad error, bufs [][]T, do part[T]) (Stats, error) {
	if bad != nil {
		return Stats{}, failure(op, bad)
	}
	each := make([]collective.Stats, w.size)
	err := w.run(ctx, func(c *collective.Comm) error {
		err := do(c, bufs[c.Rank()])
		each[c.Rank()] = c.Stats()
		return err
	})
	if err != nil {
		return Stats{}, failure(op, err)
	}
	stats := Stats{Path: each[0].Path, Bytes: bytesIn(bufs...)}
	for _, s := range each {
		stats.Steps = max(stats.Steps, s.Last.Steps)
		stats.KernelCalls += s.Last.KernelCalls
	}
	return stats, nil
}

// produce runs a collective whose results go to new slices.
func produce[T any](ctx context.Context, w *World, op string, bad error, length func(rank int) int, do part[T]) (dst [][]T, _ Stats, _ error) {
	if bad == nil {
		dst, bad = allocate[T](w.size, length)
	}
	stats, err := update(ctx, w, op, bad, dst, do)
	if err != nil {
		return nil, Stats{}, err
	}
	return dst, stats, nil
}

// produceAt is produce for a result that only root gets.
func produceAt[T any](ctx context.Context, w *World, op string, bad error, root int, length func(int) int, do part[T]) ([]T, Stats, error) {
	dst, stats, err := produce(ctx, w, op, cmp.Or(bad, w.checkRank("root", root)), func(rank int) int {
		if rank != root {
			return 0
		}
		return length(rank)
	}, do)
	if err != nil {
		return nil, Stats{}, err
	}
	return dst[root], stats, nil
}
