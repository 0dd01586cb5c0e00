package world

import (
	"cmp"
	"fmt"

	"github.com/huddle/huddle/collective"
)

// The checks here are those that need a view of all ranks, or that must come
// before a result is allocated. Package collective checks the rest.

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", collective.ErrInvalid, fmt.Sprintf(format, args...))
}

// check returns an error unless w is open.
func (w *World) check() error {
	switch {
	case w == nil || w.size == 0:
		return invalid("the World is nil or zero; make one with New")
	case w.isClosed():
		return errClosed
	}
	return nil
}

// checkRank checks w, and that the named argument is one of its ranks.
func (w *World) checkRank(name string, rank int) error {
	err := w.check()
	if err == nil && (rank < 0 || rank >= w.size) {
		return invalid("%s %d is not a rank from 0 to %d", name, rank, w.size-1)
	}
	return err
}

// checkEntries checks w, and that the named list of n entries has one per rank.
func (w *World) checkEntries(name string, n int) error {
	err := w.check()
	if err == nil && n != w.size {
		return invalid("%s has %d entries for %d ranks", name, n, w.size)
	}
	return err
}

// checkEqual checks w, and that every rank has a buffer of the same length.
func checkEqual[T any](w *World, name string, bufs [][]T) error {
	if err := w.checkEntries(name, len(bufs)); err != nil {
		return err
	}
	for r, buf := range bufs {
		if len(buf) != len(bufs[0]) {
			return invalid("rank 0 has %d elements and rank %d has %d; they must be equal", len(bufs[0]), r, len(buf))
		}
	}
	return nil
}

// transpose checks a matrix of send counts against the lengths of the buffers
// that it divides, and returns the matrix of receive counts.
func (w *World) transpose(sendCounts [][]int, lens []int) ([][]int, error) {
	if err := cmp.Or(w.checkEntries("src", len(lens)), w.checkEntries("sendCounts", len(sendCounts))); err != nil {
		return nil, err
	}
	recvCounts := make([][]int, w.size)
	for from, row := range sendCounts {
		if len(row) != w.size {
			return nil, invalid("sendCounts[%d] has %d entries for %d ranks", from, len(row), w.size)
		}
		left := lens[from]
		for to, n := range row {
			if n < 0 || n > left {
				return nil, invalid("sendCounts[%d][%d] is %d, but rank %d has %d of its %d elements left to send", from, to, n, from, left, lens[from])
			}
			left -= n
			recvCounts[to] = append(recvCounts[to], n)
		}
		if left > 0 {
			return nil, invalid("sendCounts[%d] adds up to %d, but rank %d has %d elements", from, lens[from]-left, from, lens[from])
		}
	}
	return recvCounts, nil
}
