package op

import (
	"errors"
	"fmt"
	"math"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/kernel"
	"github.com/huddle/huddle/simd"
)

var none Buffer

// Check sets f to the flow of c, or else returns what is wrong with c. It looks at no
// other rank's call. Either way, [Flow.Release] must follow.
func (f *Flow) Check(c *Call) error {
	f.Traffic = Traffic{}
	f.Kind, f.Digest, f.Type = c.Kind, c.Label.Digest, c.Type
	if c.Shape != nil {
		f.Digest = mixAll(f.Digest, c.Shape)
	}
	switch {
	case c.Invalid != nil:
		return c.Invalid
	case c.Type == nil:
		return nil
	case c.Type.Problem != nil:
		return c.Type.Problem
	}
	f.Format, f.Digest, f.End = c.Type.Elem.Format(), f.Digest^uint64(c.Type.Elem.Fields()), f.Size

	switch {
	case !c.Kind.Reduces():
	case c.Combine == nil:
		f.Op = simd.Op(c.Op)
		if err := kernel.Check(c.Type.Number, c.Op); err != nil {
			return err
		}
	case c.Kind == layout.Scan || c.Each:
		return errors.New("a combine function works in neither a scan nor a call on each buffer")
	default:
		f.Custom = true // f.Op stays 0, which differs from every operator.
	}
	if c.Into != nil || c.Scale != 0 {
		if err := f.checkScaled(c); err != nil {
			return err
		}
	}
	dst, src := &c.Dst, &c.Src
	if c.Kind.Rooted() {
		if c.Root < 0 || c.Root >= f.Size {
			return fmt.Errorf("root %d is not a rank from 0 to %d", c.Root, f.Size-1)
		}
		f.Root = uint16(c.Root)
		dst, src = f.orient(c)
	}
	if dst.Pieces.Len()+src.Pieces.Len() > 0 || c.Each {
		return f.checkLists(c, dst, src)
	}
	f.Dst.Set(dst.Data)
	f.Src.Set(src.Data)
	return f.checkBuffers(c, dst.Len, src.Len)
}

func (f *Flow) checkScaled(c *Call) error {
	switch {
	case c.Into == nil:
		return errors.New("a scale needs a type for dst, even if that is the type of src")
	case math.IsNaN(c.Scale):
		return errors.New("the scale is NaN")
	case !c.Type.Number.IsFloat() || !c.Into.Number.IsFloat():
		return fmt.Errorf("a scaled sum needs floating-point types, not %v and %v", c.Into, c.Type)
	case c.Kind != layout.AllReduce && c.Kind != layout.ReduceScatter || f.Op != simd.Sum || c.Each || c.Dst.Pieces.Len()+c.Src.Pieces.Len() > 0:
		return errors.New("only a sum of one buffer, in an allreduce or a reducescatter, can be scaled")
	}
	f.Scaled, f.Into, f.Scale = true, c.Into, c.Scale
	f.Digest = Mix(Mix(f.Digest, math.Float64bits(c.Scale)), uint64(c.Into.Elem))
	return nil
}

// orient returns the buffers that this rank uses in a call with a root, and sets the
// ranks that it takes from.
func (f *Flow) orient(c *Call) (dst, src *Buffer) {
	root := c.Root == f.Rank
	switch hasDst, hasSrc := Uses(c.Kind, root); {
	case c.Kind == layout.Broadcast && root:
		f.End = 0
		return &none, &c.Dst
	case !hasDst:
		f.End = 0
		return &none, &c.Src
	case !hasSrc:
		f.First, f.End = c.Root, c.Root+1
		return &c.Dst, &none
	case c.Kind.Scatters():
		f.First, f.End = c.Root, c.Root+1
	}
	return &c.Dst, &c.Src
}

// checkBuffers checks that f.Dst and f.Src, which have that many elements, suit the kind.
func (f *Flow) checkBuffers(c *Call, dst, src int) (err error) {
	f.Gives = f.Src.Len()
	switch c.Kind {
	case layout.AllReduce, layout.Reduce, layout.Scan:
		f.Count, f.Widest, f.Reach = int64(src), f.Gives, f.Gives
		if c.Kind == layout.Scan {
			f.End = f.Rank + 1
		}
		if f.End > 0 {
			return f.checkAlike(dst, src)
		}
	case layout.Broadcast:
		f.Count, f.Widest = int64(dst+src), f.Gives+f.Dst.Len()
		f.Reach = f.Widest
	case layout.AllToAll:
		if src%f.Size != 0 {
			return fmt.Errorf("%d elements do not divide among %d ranks; use AllToAllV", src, f.Size)
		}
		f.Count, f.Dealt, f.Gathered, f.Reach = int64(src), true, true, f.Gives
		f.Widest = shard(f.Parts, src, f.Type.Elem.Size())
		copy(f.Places, f.Parts)
		return f.checkAlike(dst, src)
	case layout.AllToAllV:
		return f.checkAllToAllV(c, dst, src)
	case layout.AllGather, layout.AllGatherV, layout.Gather, layout.GatherV:
		f.Gathered = true
		err = f.checkPart(c, src, dst)
		if f.Reach = f.Widest; c.Kind.Rooted() && c.Root == f.Rank {
			f.Gives = 0
		}
	case layout.ReduceScatter, layout.ReduceScatterV, layout.Scatter, layout.ScatterV:
		f.Dealt, f.Reach = true, f.Gives
		err = f.checkPart(c, dst, src)
	case layout.AllocShared: // Its Dst has a length, and no data yet.
		f.Count, f.End = int64(dst), 0
		_, err = c.Type.Bytes(dst)
	default:
		return fmt.Errorf("%v is not a collective with buffers", c.Kind)
	}
	return err
}

// checkAlike checks buffers of one length, which may be the same one.
func (f *Flow) checkAlike(dst, src int) error {
	if dst != src {
		return fmt.Errorf("dst has %d elements and src has %d; they must be equal", dst, src)
	}
	if f.Listed {
		return f.lists.checkAlike(f)
	}
	if f.InPlace = buffer.Same(f.Dst.Flat(), f.Src.Flat()); !f.InPlace && buffer.Overlap(f.Dst.Flat(), f.Src.Flat()) {
		return errors.New("dst and src overlap without being the same slice")
	}
	return nil
}

// checkPart checks a call in which one buffer is whole and the other is this rank's part
// of it. It sets the bounds of all the parts.
func (f *Flow) checkPart(c *Call, partLen, wholeLen int) (err error) {
	name, bounds, part, whole := "src", f.Places, &f.Src, &f.Dst
	if f.Dealt {
		name, bounds, part, whole = "dst", f.Parts, whole, part
	}
	var want int // elements in the part
	hasWhole := !c.Kind.Rooted() || c.Root == f.Rank
	f.Count, f.Uneven = int64(wholeLen), c.Kind == layout.Gather || c.Kind == layout.Scatter
	switch size := f.Type.Elem.Size(); {
	case c.Kind.Counted():
		var total int
		if total, err = f.addUp(bounds, "counts", c.Counts); err != nil {
			return err
		}
		if hasWhole && total != wholeLen {
			return fmt.Errorf("the counts add up to %d, but the buffer has %d elements", total, wholeLen)
		}
		f.Count, f.Digest, want = int64(total), mixAll(f.Digest, c.Counts), c.Counts[f.Rank]
	case !hasWhole: // It learns the whole length from the root's call.
		f.Count, f.Widest, want = int64(partLen), part.Len(), partLen
	case wholeLen == partLen*f.Size && size > 0: // as usual, and it needs no division
		f.Widest, want = partLen*size, partLen
		for r := range bounds {
			bounds[r] = r * f.Widest
		}
	default:
		lo, hi := Shard(wholeLen, f.Rank, f.Size)
		f.Widest, want = shard(bounds, wholeLen, size), hi-lo
	}
	switch {
	case partLen != want:
		return f.wrongPart(name, partLen, want, wholeLen)
	case f.Listed:
		return f.lists.checkPart(f, part, bounds[f.Rank])
	case buffer.Overlap(part.Flat(), whole.Flat()) && !buffer.Same(part.Flat(), whole.Flat()[bounds[f.Rank]:bounds[f.Rank+1]]):
		return fmt.Errorf("dst and src overlap, but %s is not exactly rank %d's part of the other", name, f.Rank)
	}
	return nil
}

func (f *Flow) wrongPart(name string, have, want, whole int) error {
	hint := ""
	if have > whole && whole > 0 { // MPI has src first, so this is a common slip.
		hint = "; dst comes before src"
	}
	return fmt.Errorf("%s has %d elements, but must have %d: rank %d's part of %d%s", name, have, want, f.Rank, f.Count, hint)
}

// addUp sets the bounds of parts with those counts, and f.Widest, and returns the total.
func (f *Flow) addUp(bounds []int, name string, counts []int) (total int, err error) {
	if len(counts) != f.Size {
		return 0, fmt.Errorf("%s has %d entries for %d ranks", name, len(counts), f.Size)
	}
	size := f.Type.Elem.Size()
	limit := math.MaxInt / max(size, 1)
	for r, n := range counts {
		if n < 0 || n > limit-total {
			return 0, fmt.Errorf("%s[%d] is %d", name, r, n)
		}
		total += n
		bounds[r+1], f.Widest = total*size, max(f.Widest, n*size)
	}
	return total, nil
}

func (f *Flow) checkAllToAllV(c *Call, dst, src int) error {
	f.Dealt, f.Gathered, f.Uneven, f.Reach = true, true, true, f.Gives
	received, err := f.addUp(f.Places, "recvCounts", c.Counts)
	if err != nil {
		return err
	}
	switch sent, err := f.addUp(f.Parts, "sendCounts", c.SendCounts); {
	case err != nil:
		return err
	case received != dst:
		return fmt.Errorf("recvCounts adds up to %d, but dst has %d elements", received, dst)
	case sent != src:
		return fmt.Errorf("sendCounts adds up to %d, but src has %d elements", sent, src)
	case c.SendCounts[f.Rank] != c.Counts[f.Rank]:
		return fmt.Errorf("rank %d sends itself %d elements, but expects %d", f.Rank, c.SendCounts[f.Rank], c.Counts[f.Rank])
	case f.Listed:
		return f.lists.checkApart(f)
	case buffer.Overlap(f.Dst.Flat(), f.Src.Flat()):
		return errors.New("dst and src overlap")
	}
	return nil
}
