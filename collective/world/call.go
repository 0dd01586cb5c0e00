package world

import (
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

// update runs a collective whose results go to bufs.
func update[T any](ctx context.Context, w *World, op string, bufs [][]T, do part[T]) (Stats, error) {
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

// produce runs a collective whose results go to new slices, of the lengths given
// as for Make.
func produce[T any](ctx context.Context, w *World, op string, lens []int, do part[T]) ([][]T, Stats, error) {
	dst, err := allocate[T](w.size, lens)
	if err != nil {
		return refuse[[][]T](op, err)
	}
	stats, err := update(ctx, w, op, dst, do)
	if err != nil {
		return nil, Stats{}, err
	}
	return dst, stats, nil
}

// produceAt is produce for a result of n elements that only root gets.
func produceAt[T any](ctx context.Context, w *World, op string, n, root int, do part[T]) ([]T, Stats, error) {
	if err := w.checkRank("root", root); err != nil {
		return refuse[[]T](op, err)
	}
	lens := make([]int, w.size)
	lens[root] = n
	dst, stats, err := produce(ctx, w, op, lens, do)
	if err != nil {
		return nil, Stats{}, err
	}
	return dst[root], stats, nil
}

// refuse returns what an operation with a result of type R does when it fails.
func refuse[R any](op string, err error) (none R, _ Stats, _ error) {
	return none, Stats{}, failure(op, err)
}
