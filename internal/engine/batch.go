package engine

import (
	"unsafe"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/cpu"
	"github.com/huddle/huddle/internal/machine/kernel"
	"github.com/huddle/huddle/internal/op"
)

// A batch is work on bytes that needs no waiting: at most one reduction, and then some copies,
// in order. Where two of them touch the same byte, it is at the same offset in both. So a batch
// can be cut at any whole element, and the parts done in any order or by several threads.
//
// The kernels take bare pointers. Each one here comes from a slice that holds at least the
// bytes that the kernel is told to touch.
type batch struct {
	flow *op.Flow

	// The first reduces bytes of the ins, which are in rank order, are reduced into all the
	// outs. In a Scan with an output for each input, each gets the result up to its own. An
	// output may be one of the inputs.
	ins, outs []buffer.Buffer
	reduces   int
	moves     []move

	srcs, dsts []unsafe.Pointer
	copies     []kernel.Copy
	scratch    []byte
}

// A move is a copy of n bytes.
type move struct {
	dst, src buffer.Buffer
	n        int
	way      moveWay
}

type moveWay uint8

const (
	publish   moveWay = iota // into staging memory
	fetch                    // into Dst
	fetchLast                // into Dst, from a lane that this rank will not write over
)

// scratchBlock is how many bytes at a time go through scratch memory: few enough to stay
// in L1.
const scratchBlock = 8 << 10

func newBatch(f *op.Flow) batch {
	return batch{
		flow: f, ins: buffer.Apart[buffer.Buffer](f.Size)[:0], outs: buffer.Apart[buffer.Buffer](f.Size)[:0],
		srcs: buffer.Apart[unsafe.Pointer](f.Size), dsts: buffer.Apart[unsafe.Pointer](f.Size),
	}
}

// add lists a copy, unless it is in place already.
func (b *batch) add(way moveWay, dst, src buffer.Buffer, n int) {
	if dst.Flat() == nil || buffer.Address(dst.Flat()) != buffer.Address(src.Flat()) {
		b.moves = append(b.moves, move{dst, src, n, way})
	}
}

// set makes b list the same work as other.
func (b *batch) set(other *batch) {
	b.ins, b.outs, b.reduces = append(b.ins, other.ins...), append(b.outs, other.outs...), other.reduces
	b.moves = append(b.moves, other.moves...)
}

// drop empties b, so that it keeps no buffer alive.
func (b *batch) drop() {
	if len(b.ins) > 0 {
		clear(b.srcs[:len(b.ins)])
		clear(b.dsts[:len(b.outs)])
		clear(b.ins)
		clear(b.outs)
	}
	clear(b.moves)
	b.ins, b.outs, b.moves, b.reduces = b.ins[:0], b.outs[:0], b.moves[:0], 0
}

// length returns the bytes in b's longest piece of work.
func (b *batch) length() int {
	n := b.reduces
	for i := range b.moves {
		n = max(n, b.moves[i].n)
	}
	return n
}

// room returns n bytes of scratch memory, aligned for any type.
func (b *batch) room(n int) []byte {
	if len(b.scratch) < n {
		b.scratch = buffer.Aligned(n)
	}
	return b.scratch[:n]
}

// do does bytes lo to hi-1 of all b's work, and returns the number of kernel calls.
func (b *batch) do(r tune.Recipe, lo, hi int) (calls int) {
	if r.Weave {
		if end := b.weavable(hi); lo < end {
			calls, lo = b.weave(r, lo, end), end
		}
	}
	if end := min(hi, b.reduces); lo < end {
		calls += b.reduce(lo, end)
	}
	for i := range b.moves {
		m := &b.moves[i]
		n := min(hi, m.n) - lo
		if n <= 0 {
			continue
		}
		with := r.Copy.Fetch
		if m.way == fetchLast && r.WriteBack {
			with = cpu.FetchAndWriteBack
		} else if m.way == publish || b.flow.Listed { // Fetch would take each piece for a short copy, whose dst is in the cache.
			with = r.Copy.Publish
		}
		buffer.Copy(m.dst.From(lo), m.src.From(lo), n, with)
	}
	return calls
}

// weavable returns how many bytes, up to n, all b's work has, if one kernel can do it.
func (b *batch) weavable(n int) int {
	if f := b.flow; b.reduces > 0 {
		if n = min(n, b.reduces); f.Scaled || f.Kind == layout.Scan {
			return 0
		}
	}
	for i := range b.ins {
		n = min(n, len(b.ins[i].Flat()))
	}
	for i := range b.outs {
		n = min(n, len(b.outs[i].Flat()))
	}
	for i := range b.moves {
		m := &b.moves[i]
		n = min(n, m.n, len(m.dst.Flat()), len(m.src.Flat()))
	}
	return n
}

// weave is do in one pass, a few cache lines of each piece of work at a time.
func (b *batch) weave(r tune.Recipe, lo, hi int) (calls int) {
	var dsts, srcs []unsafe.Pointer
	if b.reduces > 0 {
		dsts, srcs, _ = b.point(lo, lo, 0)
	}
	for i := range b.moves {
		m := &b.moves[i]
		src := buffer.Pointer(m.src.Flat()[lo:])
		b.copies = append(b.copies, kernel.Copy{Dst: buffer.Pointer(m.dst.Flat()[lo:]), Src: src})
		if m.way == fetchLast && r.WriteBack {
			b.copies = append(b.copies, kernel.Copy{Dst: src, Src: src})
		}
	}
	calls = kernel.Weave(b.flow.Type.Number, b.flow.Operator(), dsts, srcs, b.copies, hi-lo)
	clear(b.copies)
	b.copies = b.copies[:0]
	return calls
}

// reduce does bytes lo to hi-1 of the reduction.
func (b *batch) reduce(lo, hi int) (calls int) {
	f := b.flow
	if f.Scaled {
		dsts, srcs, _ := b.point(f.ToDst(lo), lo, 0)
		return kernel.Scaled(f.Into.Number, dsts, f.Type.Number, srcs, (hi-lo)>>f.Type.Shift, f.Scale)
	}
	for lo < hi {
		dsts, srcs, n := b.point(lo, lo, hi-lo)
		if f.Kind == layout.Scan && len(dsts) > 1 {
			calls += b.scan(dsts, srcs, n>>f.Type.Shift)
		} else {
			calls += kernel.Reduce(f.Type.Number, f.Operator(), dsts, srcs, n>>f.Type.Shift)
		}
		lo += n
	}
	return calls
}

// point returns the operands at those offsets, and how many bytes, up to n, are contiguous
// in all.
func (b *batch) point(out, in, n int) (dsts, srcs []unsafe.Pointer, _ int) {
	dsts, srcs = b.dsts[:len(b.outs)], b.srcs[:len(b.ins)]
	for i := range srcs {
		run := b.ins[i].Next(in)
		srcs[i], n = buffer.Pointer(run), min(n, len(run))
	}
	for i := range dsts {
		run := b.outs[i].Next(out)
		dsts[i], n = buffer.Pointer(run), min(n, len(run))
	}
	return dsts, srcs, n
}
