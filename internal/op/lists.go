package op

import (
	"errors"
	"fmt"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/buffer"
)

// lists holds the buffers of a call that come in pieces.
type lists struct {
	dst, src  buffer.List
	stretches []stretch
	extents   buffer.Extents
	apart     Memo // lists whose pieces do not overlap
}

func (l *lists) reset() {
	l.dst.Reset()
	l.src.Reset()
}

var errPiecesOverlap = errors.New("two of the buffers overlap")

// checkLists is the end of [Flow.Check] for buffers in pieces.
func (f *Flow) checkLists(c *Call, dst, src *Buffer) (err error) {
	f.Listed = true
	if c.Each {
		return f.checkEach(c, dst, src)
	}
	dstLen, err := f.concatenate(&f.Dst, &f.lists.dst, dst)
	if err != nil {
		return err
	}
	srcLen := dstLen
	if dst.Pieces.Len() > 0 && dst.Pieces.Same(src.Pieces) {
		f.Src = f.Dst
	} else if srcLen, err = f.concatenate(&f.Src, &f.lists.src, src); err != nil {
		return err
	}
	if err = f.checkBuffers(c, dstLen, srcLen); err == nil && c.Kind == layout.Broadcast {
		err = f.lists.checkApart(f)
	}
	return err
}

// concatenate makes view a view of b, by way of list, and returns its number of elements.
func (f *Flow) concatenate(view *buffer.Buffer, list *buffer.List, b *Buffer) (int, error) {
	if b.Pieces.Len() == 0 {
		view.Set(b.Data)
		return b.Len, nil
	}
	// Sizes are powers of two wherever the pieces are not slices of the type itself.
	size, odd := max(f.Type.Elem.Size(), 1), list.AddAll(b.Pieces)
	if *view = list.Buffer(); size&(size-1) == 0 && odd&(size-1) != 0 {
		return 0, f.errNotWhole()
	}
	return view.Len() / size, nil
}

func (f *Flow) errNotWhole() error {
	return fmt.Errorf("a buffer does not hold a whole number of %v", f.Type)
}

// checkEach restates a call for each piece as one call. Laid out rank by rank, the
// shards of all the whole pieces make up the whole buffer of a V form.
func (f *Flow) checkEach(c *Call, dst, src *Buffer) error {
	l, size := &f.lists, max(f.Type.Elem.Size(), 1)
	wholes, parts, wholeList, partList, bounds, name := dst.Pieces, src.Pieces, &l.dst, &l.src, f.Places, "src"
	if c.Kind == layout.ReduceScatter || c.Kind == layout.Broadcast && c.Root == f.Rank {
		wholes, parts, wholeList, partList, bounds, name = parts, wholes, partList, wholeList, f.Parts, "dst"
	}
	switch {
	case c.Kind != layout.AllGather && c.Kind != layout.ReduceScatter && c.Kind != layout.Broadcast:
		return fmt.Errorf("%v cannot apply to each buffer", c.Kind)
	case dst.Len > 0 || src.Len > 0:
		return errors.New("a call on each buffer takes lists of pieces, not a single buffer")
	case c.Kind != layout.Broadcast && wholes.Len() != parts.Len():
		return fmt.Errorf("there are %d dsts and %d srcs", dst.Pieces.Len(), src.Pieces.Len())
	}
	// The pieces are often of one length, so the work is done for each stretch of such.
	l.stretches = l.stretches[:0]
	for i := 0; i < wholes.Len(); {
		s := stretch{first: i, elems: len(wholes.At(i)) / size}
		i = wholes.Alike(i)
		s.end = i
		l.stretches, f.Digest = append(l.stretches, s), Mix(Mix(f.Digest, uint64(i)), uint64(s.elems))
		if len(wholes.At(s.first)) != s.elems*size {
			return f.errNotWhole()
		}
	}
	f.Digest = Mix(f.Digest, ^uint64(wholes.Len()))
	if c.Kind == layout.Broadcast {
		wholeList.AddAll(wholes)
		f.Dst, f.Src = l.dst.Buffer(), l.src.Buffer()
		f.Count, f.Gives, f.Widest, f.Reach = int64(wholeList.Len()/size), f.Src.Len(), wholeList.Len(), wholeList.Len()
		return l.checkApart(f)
	}

	for _, s := range l.stretches {
		lo, hi := Shard(s.elems, f.Rank, f.Size)
		i := s.first
		if len(parts.At(i)) == (hi-lo)*size {
			i = parts.Cut(0, s.end).Alike(i)
		}
		if i < s.end {
			f.Count = int64(s.elems)
			return f.wrongPart(fmt.Sprintf("%ss[%d]", name, i), len(parts.At(i))/size, hi-lo, s.elems)
		}
		partList.AddParts(parts.Cut(s.first, s.end), 0, (hi-lo)*size)
	}
	for r := range f.Size {
		for _, s := range l.stretches {
			lo, hi := Shard(s.elems, r, f.Size)
			wholeList.AddParts(wholes.Cut(s.first, s.end), lo*size, hi*size)
		}
		bounds[r+1] = wholeList.Len()
	}
	f.Dst, f.Src = l.dst.Buffer(), l.src.Buffer()
	f.Count, f.Gives, f.Widest = int64(wholeList.Len()/size), f.Src.Len(), bounds[1]
	if c.Kind == layout.AllGather {
		f.Gathered, f.Reach = true, bounds[1]
		return l.checkPart(f, &f.Src, bounds[f.Rank])
	}
	f.Dealt, f.Reach = true, f.Gives
	return l.checkPart(f, &f.Dst, bounds[f.Rank])
}

// A stretch is pieces first to end-1 of a list, which all have that many elements.
type stretch struct{ first, end, elems int }

// checkAlike checks that Dst is Src, or else clear of it.
func (l *lists) checkAlike(f *Flow) error {
	if f.InPlace = f.Dst.Same(&f.Src); f.InPlace {
		return l.checkPart(f, &f.Src, 0)
	}
	return l.checkApart(f)
}

// checkApart checks that no two pieces overlap, unless both are only read.
func (l *lists) checkApart(f *Flow) error { return l.checkPart(f, &f.Src, nowhere) }

const nowhere = -1

// checkPart is checkApart, except that part may lie in the other buffer at off, all of it or
// some. Bytes that do count once, as written.
func (l *lists) checkPart(f *Flow, part *buffer.Buffer, off int) error {
	key := Mix(Mix(Mix(uint64(off), f.Dst.Hash()), f.Src.Hash()), uint64(f.Kind))
	if l.apart.Has(key) {
		return nil
	}
	l.extents.Reset()
	l.extents.AddAll(&f.Dst, true)
	at := off // the offset in Dst that the next byte of Src may share
	if part == &f.Dst {
		at = -off
	}
	for srcs, dsts, done := f.Src, f.Dst, 0; done < srcs.Len(); {
		run, there := srcs.Next(done), []byte(nil)
		switch {
		case off == nowhere || at >= dsts.Len():
		case at < 0:
			run = run[:min(len(run), -at)]
		default:
			there = dsts.Next(at)
			run = run[:min(len(run), len(there))]
		}
		if done, at = done+len(run), at+len(run); buffer.Address(run) != buffer.Address(there) {
			l.extents.Add(run, false)
		}
	}
	if l.extents.Clash() {
		return errPiecesOverlap
	}
	l.apart.Add(key)
	return nil
}
