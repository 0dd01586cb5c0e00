package tensor

import (
	"context"
	"fmt"
	"slices"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/machine/buffer"
)

// The calls here allocate their results. Where a rank cannot know what it will
// get, one collective moves the headers and a second moves the bytes.

// Reduce returns, on the root, a new tensor with the reduction of all ranks' t. The
// other ranks get the zero Tensor.
func (g *Group) Reduce(ctx context.Context, t Tensor, op Op, root int) (Tensor, error) {
	c := Call{Kind: Reduce, Src: t, Op: op, Root: root}
	if g.Rank() == root {
		c.Dst = like(t)
	}
	return g.result(ctx, c)
}

// ReduceScatter reduces all ranks' t, divides the result along its first axis, and
// returns this rank's [collective.Shard] of that axis as a new tensor.
func (g *Group) ReduceScatter(ctx context.Context, t Tensor, op Op) (Tensor, error) {
	c := Call{Kind: ReduceScatter, Src: t, Op: op}
	if t.problem() != nil {
		return g.result(ctx, c)
	}
	shape := slices.Clone(t.Shape)
	if len(shape) == 0 {
		shape = []int{t.Len()}
	}
	rows := shape[0]
	c.RecvCounts = make([]int, g.Size())
	for r := range c.RecvCounts {
		lo, hi := collective.Shard(rows, r, g.Size())
		if c.RecvCounts[r] = t.Len() / max(rows, 1) * (hi - lo); r == g.Rank() {
			shape[0] = hi - lo
		}
	}
	c.Dst = Tensor{DType: t.DType, Shape: shape, Data: buffer.Aligned(c.RecvCounts[g.Rank()] * t.DType.Size())}
	return g.result(ctx, c)
}

func (g *Group) result(ctx context.Context, c Call) (Tensor, error) {
	if err := g.Do(ctx, c); err != nil {
		return Tensor{}, err
	}
	return c.Dst, nil
}

// Share returns a new copy of the root's t on every rank. The other ranks' t is
// ignored.
func (g *Group) Share(ctx context.Context, t Tensor, root int) (Tensor, error) {
	return g.fromRoot(ctx, "share", Call{Kind: Broadcast, Root: root}, []Tensor{t}, 1, 0)
}

// Scatter returns a new copy of the root's ts[r] on each rank r. The root gives
// one tensor for each rank, of any type and shape. The other ranks' ts is ignored.
func (g *Group) Scatter(ctx context.Context, ts []Tensor, root int) (Tensor, error) {
	return g.fromRoot(ctx, "scatter", Call{Kind: Scatter, Root: root}, ts, g.Size(), g.Rank())
}

// fromRoot broadcasts the headers of the root's n tensors, and then has c bring this rank
// the one with that index.
func (g *Group) fromRoot(ctx context.Context, op string, c Call, ts []Tensor, n, index int) (out Tensor, err error) {
	hs, isRoot := make([]header, n), g.Rank() == c.Root
	opening := Call{Kind: Broadcast, Label: "shapes for " + op, Dst: asTensor(hs), Root: c.Root}
	if isRoot && len(ts) != n {
		opening.Invalid = fmt.Errorf("there are %d tensors for %d ranks", len(ts), n)
	}
	for i := 0; isRoot && i < n && opening.Invalid == nil; i++ {
		hs[i], opening.Invalid = headerOf(ts[i])
	}
	err = g.inTurn(ctx, op, func() error {
		if err := g.do(ctx, &opening); err != nil {
			return err
		}
		counts, total, err := lengths(hs)
		if err != nil {
			return err
		}
		c.Dst = raw(buffer.Aligned(counts[index]))
		c.Src = raw(c.Dst.Data[:0]) // A Broadcast sends its Dst.
		if c.Kind == Scatter {
			c.SendCounts = counts
		}
		if isRoot && c.Kind == Scatter {
			c.Src.Data = make([]byte, 0, total)
		}
		for i := 0; isRoot && i < n; i++ {
			c.Src.Data = append(c.Src.Data, ts[i].Data...)
		}
		if err := g.do(ctx, &c); err != nil {
			return err
		}
		out, err = hs[index].view(c.Dst.Data)
		return err
	})
	return out, err
}

// AllGather returns new copies of all ranks' t, in rank order. They may differ in
// type and shape.
func (g *Group) AllGather(ctx context.Context, t Tensor) ([]Tensor, error) {
	return g.gather(ctx, Call{Kind: AllGather}, t)
}

// Gather is [Group.AllGather] where only the root gets the list, and the other
// ranks get nil.
func (g *Group) Gather(ctx context.Context, t Tensor, root int) ([]Tensor, error) {
	return g.gather(ctx, Call{Kind: Gather, Root: root}, t)
}

func (g *Group) gather(ctx context.Context, c Call, t Tensor) ([]Tensor, error) {
	var out []Tensor
	err := g.inTurn(ctx, c.Kind.String(), func() (err error) {
		hs, rank := make([]header, g.Size()), g.Rank()
		opening := Call{Kind: AllGather, Label: "shapes for " + c.Kind.String(), Dst: asTensor(hs), Src: asTensor(hs[rank : rank+1])}
		hs[rank], opening.Invalid = headerOf(t)
		if err := g.do(ctx, &opening); err != nil {
			return err
		}
		var total int
		if c.RecvCounts, total, err = lengths(hs); err != nil {
			return err
		}
		if c.Src = raw(t.Data); c.Kind == Gather && rank != c.Root {
			return g.do(ctx, &c)
		}
		c.Dst = raw(buffer.Aligned(total))
		if err := g.do(ctx, &c); err != nil {
			return err
		}
		out = make([]Tensor, len(hs))
		for r, rest := 0, c.Dst.Data; r < len(hs) && err == nil; r++ {
			out[r], err = hs[r].view(rest[:c.RecvCounts[r]])
			rest = rest[c.RecvCounts[r]:]
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return out, nil
}

func raw(data []byte) Tensor { return Tensor{DType: Uint8, Data: data} }
