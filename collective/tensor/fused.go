package tensor

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"strconv"

	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/kernel"
)

// A fused call may take several collectives. It checks all its tensors first, and
// labels each collective with the whole list, so a fault anywhere in the list fails
// the first of them, before any tensor has changed.

// fusion is the memory that fused calls reuse.
type fusion struct {
	all    buffer.Extents // every tensor's data
	bufs   [][]byte       // the data that travels in the next collective
	packed []byte
	text   []byte
	label  string // text, when it was last needed as a string
}

const (
	labelLen   = 160     // about as much of a list as a mismatch shows
	packedMost = 1 << 20 // the most bytes that a broadcast packs together
	aloneFrom  = 1 << 16 // the size of a tensor that is not worth packing for one
)

// A typeSet has a bit for each DType in it.
type typeSet uint64

func (s typeSet) first() DType  { return DType(bits.TrailingZeros64(uint64(s))) }
func (s typeSet) rest() typeSet { return s & (s - 1) }

// AllReduce replaces each tensor, on every rank, with the reduction of all ranks'.
// The tensors may differ in type; if two overlap, the call is invalid. Those of one type
// travel in one collective, which on the [Shared] backend reads and writes them where they lie.
//
// Here and in [Group.Broadcast] the tensors come last, so that there may be many. The
// methods that return new tensors take theirs first.
func (g *Group) AllReduce(ctx context.Context, op Op, ts ...Tensor) error {
	switch len(ts) {
	case 0:
		return g.perform(ctx, &Call{Kind: Barrier, Label: "allreduce of no tensors"})
	case 1:
		return g.perform(ctx, &Call{Kind: AllReduce, Dst: ts[0], Op: op})
	}
	return g.inTurn(ctx, "allreduce", func() error {
		f := &g.fusion
		defer f.release()
		types, err := f.describe(ts)
		for left := types; left != 0 && err == nil; left = left.rest() {
			err = kernel.Check(kernel.Type(left.first()), kernel.Op(op))
		}
		// In one collective, the engine looks for overlaps itself.
		inPlace := g.shared.c != nil
		if err == nil && (!inPlace || types.rest() != 0) && f.overlap(ts) {
			err = errors.New("two of the tensors overlap")
		}
		if err != nil {
			return g.do(ctx, &Call{Kind: AllReduce, Invalid: err})
		}
		for ; types != 0 && err == nil; types = types.rest() {
			f.takeType(ts, types.first())
			err = g.fuse(ctx, &Call{Kind: AllReduce, Op: op}, types.first(), inPlace)
		}
		return err
	})
}

// Broadcast copies the root's tensors to every other rank's, which have the same
// types and shapes. Small tensors travel together.
func (g *Group) Broadcast(ctx context.Context, root int, ts ...Tensor) error {
	if len(ts) == 1 {
		return g.perform(ctx, &Call{Kind: Broadcast, Dst: ts[0], Root: root})
	}
	return g.inTurn(ctx, "broadcast", func() error {
		f := &g.fusion
		defer f.release()
		if _, err := f.describe(ts); err != nil {
			return g.do(ctx, &Call{Kind: Broadcast, Invalid: err})
		}
		// Tensors may overlap, as tied weights do, but the engine's pieces may not.
		inPlace := g.shared.c != nil && (g.Rank() == root || !f.overlap(ts))
		for rest := ts; ; {
			rest = f.takeBatch(rest)
			if err := g.fuse(ctx, &Call{Kind: Broadcast, Root: root}, Uint8, inPlace); err != nil || len(rest) == 0 {
				return err
			}
		}
	})
}

// fuse does c on the fusion's bufs, which hold type d: where they lie, or else packed.
func (g *Group) fuse(ctx context.Context, c *Call, d DType, inPlace bool) error {
	f := &g.fusion
	if c.Label, c.Dst.DType, c.Src.DType = f.label, d, d; inPlace {
		return g.do(ctx, c, f.bufs...)
	}
	isRoot := g.Rank() == c.Root
	c.Dst.Data = f.pack(c.Kind == AllReduce || isRoot)
	c.Src.Data = c.Dst.Data
	err := g.do(ctx, c)
	if err == nil && (c.Kind == AllReduce || !isRoot) {
		f.unpack(c.Dst.Data)
	}
	return err
}

// takeType sets f.bufs to the tensors of type d.
func (f *fusion) takeType(ts []Tensor, d DType) {
	f.release()
	for i := range ts {
		if ts[i].DType == d {
			f.bufs = append(f.bufs, ts[i].Data)
		}
	}
}

// takeBatch sets f.bufs to the first large tensor or run of small ones, and
// returns the rest.
func (f *fusion) takeBatch(ts []Tensor) []Tensor {
	f.release()
	total := 0
	for i, t := range ts {
		large := len(t.Data) >= aloneFrom
		if total += len(t.Data); i > 0 && (large || total > packedMost) {
			return ts[i:]
		}
		if f.bufs = append(f.bufs, t.Data); large {
			return ts[i+1:]
		}
	}
	return nil
}

// describe checks the tensors, and sets f.label to their types and shapes: in
// words as far as there is room, and then as a hash. It returns the types.
func (f *fusion) describe(ts []Tensor) (types typeSet, err error) {
	text := append(strconv.AppendInt(f.text[:0], int64(len(ts)), 10), " tensors:"...)
	hash, hashed := uint64(0), false
	mix := func(v int) { hash = (hash ^ hash>>32 + uint64(v) + 1) * 0x9e3779b97f4a7c15 }
	for i := range ts {
		t := &ts[i]
		if err := t.problem(); err != nil {
			return 0, fmt.Errorf("in tensor %d, %w", i, err)
		}
		if types |= 1 << t.DType; len(text) < labelLen {
			text = t.appendShape(append(append(text, ' '), t.DType.String()...))
			continue
		}
		hashed = true
		mix(-int(t.DType) - 1)
		if len(t.Shape) == 0 {
			mix(len(t.Data) >> bits.TrailingZeros(uint(t.DType.Size()))) // t.Len(), without copying t
		}
		for _, n := range t.Shape {
			mix(n)
		}
	}
	if hashed {
		text = strconv.AppendUint(append(text, " and others with hash "...), hash, 16)
	}
	if f.text = text; f.label != string(text) {
		f.label = string(text)
	}
	return types, nil
}

func (f *fusion) overlap(ts []Tensor) bool {
	f.all.Reset()
	for i := range ts {
		f.all.Add(ts[i].Data, true)
	}
	return f.all.Clash()
}

// pack returns memory for f.bufs end to end, holding their data if fill is set.
func (f *fusion) pack(fill bool) []byte {
	if len(f.bufs) == 1 {
		return f.bufs[0]
	}
	n := 0
	for _, b := range f.bufs {
		n += len(b)
	}
	if len(f.packed) < n {
		f.packed = buffer.Aligned(n)
	}
	for i, off := 0, 0; fill && i < len(f.bufs); i++ {
		off += copy(f.packed[off:], f.bufs[i])
	}
	return f.packed[:n]
}

// unpack copies what pack returned back to f.bufs.
func (f *fusion) unpack(packed []byte) {
	if len(f.bufs) == 1 {
		return
	}
	for _, b := range f.bufs {
		packed = packed[copy(b, packed):]
	}
}

// release empties f.bufs, so that it keeps no tensor alive.
func (f *fusion) release() {
	clear(f.bufs)
	f.bufs = f.bufs[:0]
}
