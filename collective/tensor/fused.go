package tensor

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"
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
	list   buffer.List    // the same, end to end, if it must be packed
	packed []byte
	types  []DType // of the tensors, each once
	text   []byte
	label  string // text, when it was last needed as a string
}

const (
	labelLen   = 160     // about as much of a list as a mismatch shows
	packedMost = 1 << 20 // the most bytes that a broadcast packs together
	aloneFrom  = 1 << 16 // the size of a tensor that is not worth packing for one
)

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
		err := f.describe(ts)
		for i := 0; i < len(f.types) && err == nil; i++ {
			err = kernel.Check(kernel.Type(f.types[i]), kernel.Op(op))
		}
		// In one collective, the engine looks for overlaps itself.
		inPlace := g.shared.c != nil
		if err == nil && (!inPlace || len(f.types) > 1) && f.overlap(ts) {
			err = errors.New("two of the tensors overlap")
		}
		if err != nil {
			return g.do(ctx, &Call{Kind: AllReduce, Invalid: err})
		}
		for i := 0; i < len(f.types) && err == nil; i++ {
			f.takeType(ts, f.types[i])
			err = g.fuse(ctx, &Call{Kind: AllReduce, Op: op}, f.types[i], inPlace)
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
		if err := f.describe(ts); err != nil {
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
	c.Label, c.Dst.DType, c.Src.DType = f.label, d, d
	if inPlace {
		return g.do(ctx, c, f.bufs...)
	}
	if len(f.bufs) == 1 {
		c.Dst.Data, c.Src.Data = f.bufs[0], f.bufs[0]
		return g.do(ctx, c)
	}
	f.list.AddAll(buffer.SlicesOf(f.bufs))
	all, isRoot := f.list.Buffer(), g.Rank() == c.Root
	if len(f.packed) < all.Len() {
		f.packed = buffer.Aligned(all.Len())
	}
	c.Dst.Data, c.Src.Data = f.packed[:all.Len()], f.packed[:all.Len()]
	if c.Kind == AllReduce || isRoot {
		all.Read(c.Src.Data, 0)
	}
	err := g.do(ctx, c)
	if err == nil && (c.Kind == AllReduce || !isRoot) {
		all.Write(c.Dst.Data, 0)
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
// words as far as there is room, and then as a hash. It also sets f.types.
func (f *fusion) describe(ts []Tensor) error {
	f.types = f.types[:0]
	text := append(strconv.AppendInt(f.text[:0], int64(len(ts)), 10), " tensors:"...)
	hash, hashed := uint64(0), false
	mix := func(v int) { hash = (hash ^ hash>>32 + uint64(v) + 1) * 0x9e3779b97f4a7c15 }
	for i := range ts {
		t := &ts[i]
		if err := t.problem(); err != nil {
			return fmt.Errorf("in tensor %d, %w", i, err)
		}
		if !slices.Contains(f.types, t.DType) {
			f.types = append(f.types, t.DType)
		}
		if len(text) < labelLen {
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
	return nil
}

func (f *fusion) overlap(ts []Tensor) bool {
	f.all.Reset()
	for i := range ts {
		f.all.Add(ts[i].Data, true)
	}
	return f.all.Clash()
}

// release empties f.bufs, so that it keeps no tensor alive.
func (f *fusion) release() {
	f.list.Reset()
	clear(f.bufs)
	f.bufs = f.bufs[:0]
}
