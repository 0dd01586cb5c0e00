package buffer

import (
	"cmp"
	"slices"

	"github.com/huddle/huddle/internal/machine/region"
)

// An extent is where a slice lies, as region.Place numbers it.
type extent struct {
	lo, hi  uint64
	written bool
	index   int
}

// Extents finds overlaps among slices, even through different mappings, without keeping them
// alive. It keeps its capacity when reset.
type Extents struct {
	all    []extent
	clear  []extent // all, when Find last found nothing
	sorted []extent // Find's scratch
}

// Reset empties e.
func (e *Extents) Reset() { e.all = e.all[:0] }

// Add puts in a slice, which is written or else only read.
func (e *Extents) Add(b []byte, written bool) {
	lo, _ := region.Place(b)
	e.all = append(e.all, extent{lo, lo + uint64(len(b)), written, len(e.all)})
}

// AddAll puts in every piece of a whole Buffer.
func (e *Extents) AddAll(b *Buffer, written bool) {
	if e.Add(b.flat, written); b.list != nil {
		for _, p := range b.list.pieces {
			e.Add(p.bytes(), written)
		}
	}
}

// Clash reports whether a slice that is written shares a byte with any other.
func (e *Extents) Clash() bool {
	_, _, found := e.Find()
	return found
}

// Find is Clash, and also numbers two such slices, in the order in which they were added.
func (e *Extents) Find() (first, second int, found bool) {
	// The same slices usually come again, and sorting them is the dear part.
	if slices.Equal(e.all, e.clear) {
		return 0, 0, false
	}
	e.sorted = append(e.sorted[:0], e.all...)
	slices.SortFunc(e.sorted, func(a, b extent) int { return cmp.Compare(a.lo, b.lo) })
	var used, written extent // of those so far, the ones that reach furthest
	for _, x := range e.sorted {
		rival := written
		if x.written {
			rival = used
		}
		if x.lo < min(x.hi, rival.hi) {
			return min(x.index, rival.index), max(x.index, rival.index), true
		}
		if x.hi > used.hi {
			used = x
		}
		if x.written && x.hi > written.hi {
			written = x
		}
	}
	e.all, e.clear = e.clear, e.all
	return 0, 0, false
}
