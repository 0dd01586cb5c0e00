package tier

import (
	"context"

	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/multihost"
)

// These collectives work on a tensor that has a part for each rank. A chunk holds
// one piece of every part. A rank's pieces are carried by its own rail or, if it has
// none, by a neighbour's, so a chunk is packed by rail, then by host, then by rank.
// That makes every step an ordinary collective, however the ranks are numbered.

// A packing is the layout of one chunk, in elements.
type packing struct {
	starts []int // of each rank's piece
	total  int

	railCounts []int // by rank of this host: all that its rail carries
	hostCounts []int // by host: what this rank's rail carries for it
	carried    []int // by rank of this host: what this rank carries for it
	own        []int // by rank of this host: what it carries for this rank

	railStart, railEnd int // of all that this rank's rail carries
	hostStart, hostEnd int // of what it carries for this host
}

func (b *backend) pack(parts [][]byte, i, step int, d tensor.DType) *packing {
	neighbours, myHost, me := b.local.Size(), b.host[b.rank], b.local.Rank()
	p := &packing{
		starts: make([]int, b.size), hostCounts: make([]int, len(b.members)),
		railCounts: make([]int, neighbours), carried: make([]int, neighbours), own: make([]int, neighbours),
	}
	for rail := range b.rails {
		railStart := p.total
		for h, ranks := range b.members {
			hostStart := p.total
			for place := rail; place < len(ranks); place += b.rails {
				n := len(multihost.Piece(parts[ranks[place]], i, step)) / d.Size()
				p.starts[ranks[place]] = p.total
				p.total += n
				if h == myHost && rail == me {
					p.carried[place] = n
				}
				if ranks[place] == b.rank {
					p.own[rail] = n
				}
			}
			if rail == me {
				if p.hostCounts[h] = p.total - hostStart; h == myHost {
					p.hostStart, p.hostEnd = hostStart, p.total
				}
			}
		}
		if p.railCounts[rail] = p.total - railStart; rail == me {
			p.railStart, p.railEnd = railStart, p.total
		}
	}
	return p
}

// pieceBytes returns how much of one rank's part is in a chunk.
func (b *backend) pieceBytes(given, wide tensor.DType) int {
	return max(b.chunk(wide)/b.size, 1) * given.Size()
}

// span returns elements lo to hi of data.
func span(d tensor.DType, data []byte, lo, hi int) tensor.Tensor {
	return view(d, data[lo*d.Size():hi*d.Size()])
}

// allGather hands each piece to its rail, gathers each rail's pieces from all hosts,
// and gathers the rails within each host.
func (b *backend) allGather(ctx context.Context, c tensor.Call) error {
	d := c.Dst.DType
	parts, step := multihost.Parts(c.Dst, c.RecvCounts, b.size), b.pieceBytes(d, d)
	return b.pipeline(multihost.Rounds(multihost.Widest(parts), step), func(i int, s *scratch) error {
		p := b.pack(parts, i, step, d)
		s.packing = p
		return b.do(ctx, b.local, tensor.Call{
			Kind: tensor.AllToAll, RecvCounts: p.carried, SendCounts: p.own,
			Dst: span(d, s.whole.take(p.total*d.Size()), p.hostStart, p.hostEnd), Src: view(d, multihost.Piece(c.Src.Data, i, step)),
		})
	}, func(_ int, s *scratch) error {
		p := s.packing
		return b.do(ctx, b.rail, tensor.Call{
			Kind: tensor.AllGather, RecvCounts: p.hostCounts,
			Dst: span(d, s.whole, p.railStart, p.railEnd), Src: span(d, s.whole, p.hostStart, p.hostEnd),
		})
	}, func(i int, s *scratch) error {
		p := s.packing
		err := b.do(ctx, b.local, tensor.Call{
			Kind: tensor.AllGather, RecvCounts: p.railCounts,
			Dst: view(d, s.whole), Src: span(d, s.whole, p.railStart, p.railEnd),
		})
		if err != nil {
			return err
		}
		for r, part := range parts {
			copy(multihost.Piece(part, i, step), s.whole[p.starts[r]*d.Size():])
		}
		return nil
	})
}

// reduceScatter is allGather backwards, with reductions for its two gathers.
func (b *backend) reduceScatter(ctx context.Context, c tensor.Call) error {
	a := b.arithmetic(c)
	parts, step := multihost.Parts(c.Src, c.RecvCounts, b.size), b.pieceBytes(a.given, a.wide)
	return b.pipeline(multihost.Rounds(multihost.Widest(parts), step), func(i int, s *scratch) error {
		p := b.pack(parts, i, step, a.given)
		s.packing = p
		whole := s.whole.take(p.total * a.wide.Size())
		for r, part := range parts {
			a.widen(whole[p.starts[r]*a.wide.Size():], multihost.Piece(part, i, step))
		}
		return b.do(ctx, b.local, tensor.Call{
			Kind: tensor.ReduceScatter, Op: a.op, RecvCounts: p.railCounts,
			Dst: span(a.wide, whole, p.railStart, p.railEnd), Src: view(a.wide, whole),
		})
	}, func(_ int, s *scratch) error {
		p := s.packing
		return b.do(ctx, b.rail, tensor.Call{
			Kind: tensor.ReduceScatter, Op: a.op, RecvCounts: p.hostCounts,
			Dst: span(a.wide, s.whole, p.hostStart, p.hostEnd), Src: span(a.wide, s.whole, p.railStart, p.railEnd),
		})
	}, func(i int, s *scratch) error {
		p := s.packing
		result := a.finish(&s.result, span(a.wide, s.whole, p.hostStart, p.hostEnd).Data)
		return b.do(ctx, b.local, tensor.Call{
			Kind: tensor.AllToAll, RecvCounts: p.own, SendCounts: p.carried,
			Dst: view(a.given, multihost.Piece(c.Dst.Data, i, step)), Src: view(a.given, result),
		})
	})
}
