package kernel

import (
	"unsafe"

	"github.com/huddle/huddle/internal/machine/race"
)

// A Copy is a destination and a source that are identical or disjoint.
type Copy struct{ Dst, Src unsafe.Pointer }

// A weaveFunc is a reduceFunc that follows each step with the same bytes of every
// copy. It cuts the range into spans, and takes a step in each in turn. span and
// end-off are positive multiples of blockBytes, and span is not the larger.
type weaveFunc func(dsts, srcs []unsafe.Pointer, off, end, by int, copies []Copy, span int)

// A copyFunc is a weaveFunc without the reduction.
type copyFunc func(off, end int, copies []Copy, span int)

// A CPU's prefetchers follow each stream only a few lines ahead, so where there are
// fewer than this many, each is cut into spans, of at least minSpan bytes
// for a copy and more for a reduction.
const (
	idealStreams = 4
	minSpan      = 4 << 10
)

// sliceBytes is how much of each stream goes at a time where there is no kernel
// that weaves: little enough for what one has read to be in L1 for the next.
const sliceBytes = 4 << 10

// Weave has the effect of Reduce on that many bytes, unless srcs is empty, and then
// of copying as many for each of copies, in order. Any two of its arrays are
// identical or disjoint. It returns the number of reducing kernel calls.
//
// It does a few cache lines of each in turn. One stream alone cannot keep enough
// cache misses in flight, and this way those to another core's cache overlap with
// those to memory.
func Weave(t Type, op Op, dsts, srcs []unsafe.Pointer, copies []Copy, bytes int) (calls int) {
	l, off := current.Load(), 0
	op, by := withDivisor(op, len(srcs))
	if len(copies) == 0 && len(srcs) > 0 && bytes < 2*minSpan { // There is nothing to weave.
		if f := atOnce(t, op, len(dsts)+len(srcs), bytes); f != nil {
			f(dsts, srcs, 0, bytes, by)
			return 1
		}
	}
	woven := l.copy != nil
	if len(srcs) > 0 {
		woven = l.weave[t][op] != nil
	}
	// The race detector cannot see assembly, so it gets the plain loop.
	if woven && bytes >= blockBytes && !race.Enabled {
		whole, step := bytes&^(blockBytes-1), stepBytes(max(len(dsts)+len(srcs)+2*len(copies), 1))
		for ; off < whole; off = min(off+step, whole) {
			calls += weaveStep(l, t, op, dsts, srcs, copies, off, min(off+step, whole), by)
		}
	}
	step := sliceBytes
	if len(copies) == 0 {
		step = bytes
	}
	for ; off < bytes; off += step {
		n := min(step, bytes-off)
		if len(srcs) > 0 {
			calls += reduce(t, op, dsts, srcs, off, n, by)
		}
		for _, c := range copies {
			copy(view[byte](c.Dst, off, n), view[byte](c.Src, off, n))
		}
	}
	return calls
}

// weaveStep stays out of line for the same reason as reduceStep.
//
//go:noinline
func weaveStep(l *level, t Type, op Op, dsts, srcs []unsafe.Pointer, copies []Copy, off, end, by int) (calls int) {
	streams := len(srcs) / 2 // Where there are two, one is usually at hand.
	for _, c := range copies {
		if c.Dst != c.Src {
			streams++
		}
	}
	spans := max(min(idealStreams/max(streams, 1), (end-off)/(minSpan*max(2*len(srcs), 1))), 1)
	span := (end - off + spans*blockBytes - 1) / spans &^ (blockBytes - 1)
	if spans > 1 {
		span += 2 * blockBytes // Spans that are whole pages apart would compete for the same sets of L1.
	}
	if len(srcs) == 0 {
		l.copy(off, end, copies, span)
		return 0
	}
	l.weave[t][op](dsts, srcs, off, end, by, copies, span)
	return 1
}
