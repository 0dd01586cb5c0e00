package world

import (
	"math"
	"reflect"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/machine/host"
)

const (
	// maxBytes is less than the length at which the built-in make panics.
	maxBytes = min(math.MaxInt, 1<<46)
	// checkedBytes is the size from which asking how much memory is free costs
	// little beside filling it.
	checkedBytes = 64 << 20
)

// Make returns a zeroed distributed buffer. lens is one length for all ranks, or
// one for each. The slices are ordinary Go memory, and outlive w.
func Make[T any](w *World, lens ...int) (bufs [][]T, err error) {
	switch err = w.check(); {
	case err != nil:
	case len(lens) != 1 && len(lens) != w.size:
		err = invalid("%d lengths for %d ranks; give one, or one for each", len(lens), w.size)
	default:
		bufs, err = allocate[T](w.size, func(rank int) int { return lens[rank%len(lens)] })
	}
	return bufs, failure("make", err)
}

func allocate[T any](size int, length func(rank int) int) ([][]T, error) {
	total, each := 0, elemSize[T]()
	for r := range size {
		n := length(r)
		switch {
		case n < 0:
			return nil, invalid("rank %d has length %d", r, n)
		case each > 0 && n > (maxBytes-total)/each:
			return nil, invalid("no machine can hold %d elements of %d bytes for rank %d", n, each, r)
		}
		total += n * each
	}
	// The Go runtime dies, rather than fails, when the heap cannot grow.
	if total >= checkedBytes {
		if err := host.CheckMemory(int64(total)); err != nil {
			return nil, err
		}
	}
	bufs := make([][]T, size)
	for r := range bufs {
		bufs[r] = make([]T, length(r))
	}
	return bufs, nil
}

func elemSize[T any]() int { return int(reflect.TypeFor[T]().Size()) }

func bytesIn[T any](bufs ...[]T) (total int64) {
	for _, buf := range bufs {
		total += int64(len(buf))
	}
	return total * int64(elemSize[T]())
}

func lengths[T any](bufs [][]T) []int {
	lens := make([]int, len(bufs))
	for r, buf := range bufs {
		lens[r] = len(buf)
	}
	return lens
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

// shardLen returns the length of a rank's shard of n elements.
func (w *World) shardLen(n, rank int) int {
	lo, hi := collective.Shard(n, rank, w.size)
	return hi - lo
}
