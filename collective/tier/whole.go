package tier

import (
	"context"

	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/multihost"
)

// These collectives work on a tensor that is whole on every rank. Each chunk of it
// is divided among the rails.

// reduce does an AllReduce or a Reduce: each host reduces a chunk onto its rails,
// each rail reduces its share across the hosts, and the ranks that want the result
// gather it from their host's rails.
func (b *backend) reduce(ctx context.Context, c tensor.Call) error {
	a := b.arithmetic(c)
	step := b.chunk(a.wide) * a.given.Size()
	across, down, wanted := tensor.Call{Kind: c.Kind, Op: a.op}, tensor.Call{Kind: tensor.AllGather}, true
	if c.Kind == tensor.Reduce {
		across.Root, wanted = b.host[c.Root], b.host[c.Root] == b.host[b.rank]
		down = tensor.Call{Kind: tensor.Gather, Root: b.place[c.Root]}
		if b.rank != c.Root {
			c.Dst.Data = nil
		}
	}
	chunk := func(t tensor.Tensor, i int) tensor.Tensor { return view(a.given, multihost.Piece(t.Data, i, step)) }
	// The share stays in its place in Dst if it can, which saves a copy.
	share := func(i int, s *scratch) tensor.Tensor {
		if c.Dst.Data != nil && a.wide == a.given {
			_, mine := b.shares(chunk(c.Dst, i))
			return view(a.wide, mine)
		}
		counts, _ := b.shares(chunk(c.Src, i))
		return view(a.wide, s.share.take(counts[b.local.Rank()]*a.wide.Size()))
	}
	return b.pipeline(multihost.Rounds(len(c.Src.Data), step), func(i int, s *scratch) error {
		src := chunk(c.Src, i)
		if a.wide != a.given {
			a.widen(s.whole.take(src.Len()*a.wide.Size()), src.Data)
			src = view(a.wide, s.whole)
		}
		counts, _ := b.shares(src)
		return b.do(ctx, b.local, tensor.Call{Kind: tensor.ReduceScatter, Dst: share(i, s), Src: src, Op: a.op, RecvCounts: counts})
	}, func(i int, s *scratch) error {
		across.Src = share(i, s)
		across.Dst = across.Src
		return b.do(ctx, b.rail, across)
	}, func(i int, s *scratch) error {
		if !wanted {
			return nil
		}
		down.Dst, down.Src = chunk(c.Dst, i), view(a.given, a.finish(&s.result, share(i, s).Data))
		down.RecvCounts, _ = b.shares(chunk(c.Src, i))
		return b.do(ctx, b.local, down)
	})
}

// broadcast gives a chunk to the root's host, whose rails send their shares to the
// other hosts, whose ranks gather them.
func (b *backend) broadcast(ctx context.Context, c tensor.Call) error {
	d, atRoot := c.Dst.DType, b.host[c.Root] == b.host[b.rank]
	step := b.chunk(d) * d.Size()
	chunk := func(i int) tensor.Tensor { return view(d, multihost.Piece(c.Dst.Data, i, step)) }
	return b.pipeline(multihost.Rounds(len(c.Dst.Data), step), func(i int, _ *scratch) error {
		if !atRoot {
			return nil
		}
		return b.do(ctx, b.local, tensor.Call{Kind: tensor.Broadcast, Dst: chunk(i), Root: b.place[c.Root]})
	}, func(i int, _ *scratch) error {
		_, mine := b.shares(chunk(i))
		return b.do(ctx, b.rail, tensor.Call{Kind: tensor.Broadcast, Dst: view(d, mine), Root: b.host[c.Root]})
	}, func(i int, _ *scratch) error {
		if atRoot {
			return nil
		}
		counts, mine := b.shares(chunk(i))
		return b.do(ctx, b.local, tensor.Call{Kind: tensor.AllGather, Dst: chunk(i), Src: view(d, mine), RecvCounts: counts})
	})
}
