package backendtest

import (
	"fmt"
	"slices"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
)

// stale fills a Dst before a call. No rank sends it.
const stale = 113

// element is what a rank has at index i of a whole tensor.
func element(rank, i int) float64 { return float64((7*rank + i + i/101) % 101) }

// A variant is one way to call a collective.
type variant struct {
	kind    tensor.Kind
	d       tensor.DType
	n       int // about how long each part is
	root    int
	counted bool
	inPlace bool
	askew   bool // the tensors start at odd addresses
}

// collectives checks where every collective puts its data.
func (s *suite) collectives() {
	for kind := tensor.AllReduce; kind <= tensor.AllToAll; kind++ {
		variants := []variant{
			{d: tensor.Float32, n: 0},
			{d: tensor.Uint8, n: 1, root: s.size - 1},
			{d: tensor.Int16, n: 0, counted: true},
			{d: tensor.Float64, n: odd, root: s.size / 2, inPlace: true},
			{d: tensor.Int32, n: 1000, counted: true, askew: true},
			{d: tensor.Float32, n: 1000, root: s.size - 1, counted: true, inPlace: true},
			{d: tensor.Bool, n: 9001 / s.size, root: s.size - 1},
			{d: tensor.Complex64, n: 9001 / s.size, counted: true},
			{d: tensor.Complex128, n: 9001 / s.size, askew: true},
			{d: tensor.Int64, n: 70_000 / s.size, root: s.size / 2, inPlace: kind == tensor.AllReduce},
		}
		for root := range min(s.size, 8) {
			variants = append(variants, variant{d: tensor.Uint16, n: 5, root: root, counted: root%2 == 1})
		}
		for _, v := range variants {
			v.kind = kind
			within(fmt.Sprintf("%v %+v", kind, v), func() { s.moves(v) })
		}
	}
}

func (s *suite) moves(v variant) {
	c, want, offset := s.prepare(v)
	src := clone(c.Src)
	c.Dst = filled(v.d, want.Len(), stale)
	if v.kind == tensor.Broadcast && s.rank == v.root {
		c.Dst = clone(want)
	}
	if v.askew {
		c.Dst.Data, c.Src.Data = append([]byte{0}, c.Dst.Data...)[1:], append([]byte{0}, c.Src.Data...)[1:]
	}
	switch {
	case want.DType == 0:
		c.Dst = tensor.Tensor{}
	case !v.inPlace || offset < 0 || c.Src.DType == 0:
	case c.Src.Len() <= c.Dst.Len():
		c.Src = slice(c.Dst, offset, offset+src.Len())
		copy(c.Src.Data, src.Data)
		src = tensor.Tensor{}
	default:
		c.Dst = slice(c.Src, offset, offset+want.Len())
		copy(slice(src, offset, offset+want.Len()).Data, want.Data)
	}
	s.do(s.b, c)
	equal("Dst", c.Dst, want)
	equal("Src, which must not change", c.Src, src)
}

// prepare returns this rank's call without its Dst, and what Dst must become. In
// place, the shorter tensor starts at offset in the longer, unless that is negative.
func (s *suite) prepare(v variant) (c tensor.Call, want tensor.Tensor, offset int) {
	c = tensor.Call{Kind: v.kind, Label: "x", Op: collective.Sum, Root: v.root}
	if v.kind == tensor.AllToAll {
		return s.prepareAllToAll(c, v)
	}
	counts, starts := s.divide(v)
	n, lo, hi := starts[s.size], starts[s.rank], starts[s.rank+1]
	of := func(rank, lo, hi int) tensor.Tensor {
		return vector(v.d, hi-lo, func(i int) float64 { return element(rank, lo+i) })
	}
	switch v.kind {
	case tensor.Broadcast:
		return c, of(v.root, 0, n), -1
	case tensor.Scatter:
		if c.SendCounts = counts; s.rank == v.root {
			c.Src = of(v.root, 0, n)
		}
		return c, of(v.root, lo, hi), lo
	case tensor.AllGather, tensor.Gather:
		c.Src, c.RecvCounts, offset = of(s.rank, lo, hi), counts, lo
		owner := 0
		want = vector(v.d, n, func(i int) float64 {
			for i >= starts[owner+1] {
				owner++
			}
			return element(owner, i)
		})
	default:
		c.Src = of(s.rank, 0, n)
		want = vector(v.d, n, func(i int) (total float64) {
			for r := range s.size {
				total += element(r, i)
			}
			return total
		})
	}
	switch {
	case v.kind == tensor.ReduceScatter:
		c.RecvCounts, want, offset = counts, slice(want, lo, hi), lo
	case (v.kind == tensor.Reduce || v.kind == tensor.Gather) && s.rank != v.root:
		want = tensor.Tensor{}
	}
	return c, want, offset
}

// divide returns the counts to pass, and where each part starts. Counted parts are
// uneven, and some are empty.
func (s *suite) divide(v variant) (counts, starts []int) {
	whole := v.n * s.size
	if v.kind != tensor.Gather && v.kind != tensor.Scatter {
		whole -= min(v.n, s.size-1)
	}
	starts = make([]int, s.size+1)
	for r := range s.size {
		if _, starts[r+1] = collective.Shard(whole, r, s.size); v.counted {
			counts = append(counts, (r+2)%3*v.n)
			starts[r+1] = starts[r] + counts[r]
		}
	}
	return counts, starts
}

func (s *suite) prepareAllToAll(c tensor.Call, v variant) (_ tensor.Call, want tensor.Tensor, offset int) {
	part := func(from, to int) tensor.Tensor {
		n := v.n
		if v.counted {
			n *= (from + 2*to + 1) % 3
		}
		return vector(v.d, n, func(i int) float64 { return element(from, 3*to+i) })
	}
	c.Src.DType, want.DType = v.d, v.d
	for r := range s.size {
		out, in := part(s.rank, r), part(r, s.rank)
		c.Src.Data, want.Data = append(c.Src.Data, out.Data...), append(want.Data, in.Data...)
		if v.counted {
			c.SendCounts, c.RecvCounts, offset = append(c.SendCounts, out.Len()), append(c.RecvCounts, in.Len()), -1
		}
	}
	return c, want, offset
}

// pause is long enough, as a rule, for a peer to reach a call and wait in it. No
// check fails a right backend if it is not.
const pause = 20 * time.Millisecond

// barrier checks that no rank passes a barrier before the last has arrived. That one
// first waits a while for a message that the others send only once they have passed.
func (s *suite) barrier() {
	last, note := s.size-1, filled(tensor.Uint8, 1, 0)
	if s.rank == last {
		within("while the others should be waiting in a barrier", func() { s.nothingComes(note) })
	}
	s.do(s.b, barrier)
	if s.rank != last {
		must(s.b.Send(s.ctx, note, last, 0))
		return
	}
	for from := range last {
		must(s.recv(note, from, 0))
	}
}

// split checks the numbering of new groups, and that they are independent.
func (s *suite) split() {
	var members []int
	for r := s.size - 1; r >= 0; r-- {
		if r%2 == s.rank%2 {
			members = append(members, r)
		}
	}
	half := s.splitAs(s.b, 7*(s.rank%2), -s.rank, slices.Index(members, s.rank), len(members))
	defer half.Close()
	all := filled(tensor.Int32, len(members), stale)
	s.do(half, tensor.Call{Kind: tensor.AllGather, Dst: all, Src: filled(tensor.Int32, 1, float64(s.rank))})
	equal("the members", all, vector(tensor.Int32, len(members), func(i int) float64 { return float64(members[i]) }))
	beside := inBackground(func() { s.works(half) })
	s.works(s.b)
	beside()

	if s.rank == 0 {
		none, err := s.b.Split(s.ctx, -1, 0)
		require(none == nil && err == nil, "for a negative color, Split returned %v and %v", none, err)
		return
	}
	rest := s.splitAs(s.b, 0, 0, s.rank-1, s.size-1)
	defer rest.Close()
	s.works(rest)
}
