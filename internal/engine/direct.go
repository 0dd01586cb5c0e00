package engine

import (
	"context"

	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/cpu"
	"github.com/huddle/huddle/internal/op"
)

// On the direct path nothing is staged. Each rank lends its buffers to the others from
// the opening step until a closing one, and in between they read and write them in place.
//
//	              a copy                  a reduction
//	opening step  ------------------------------------------------------------
//	              dst <- each peer's src  our shard of every src -> every dst
//	closing step  ------------------------------------------------------------
//
// A rank that gives up gets its buffers back, and may change them. But it breaks the
// group first, and the closing step checks the group after a reader's last read. The work
// goes in strides, with a check after each, so that those buffers are soon left alone.
//
// inPlace says that on some rank dst is src.
func (e *run) runDirect(ctx context.Context, with op.Combiner, inPlace bool) error {
	e.path = direct
	if err := e.workDirect(ctx, with, inPlace); err != nil {
		return err
	}
	failpoint.Hit(ctx, failpoint.Midway)
	if err := e.checkLenders(); err != nil {
		return err
	}
	return e.step(ctx)
}

// workDirect is all that a rank does with its peers' buffers.
func (e *run) workDirect(ctx context.Context, with op.Combiner, inPlace bool) error {
	e.g.SetBusy(true)
	defer e.giveBack() // even in a panic, or Shrink would wait for this rank for ever
	if err := e.g.Check(ctx); err != nil {
		return err
	}
	switch err := e.borrow(); {
	case err != nil:
		return err
	case e.flow.Kind.Reduces():
		return e.reduceDirect(ctx, with)
	case inPlace && e.flow.Kind == layout.AllToAll:
		return e.swapDirect(ctx)
	}
	return e.copyDirect(ctx)
}

// copyDirect reads what this rank takes straight from the peers' buffers. Each rank
// starts with a different one, so that they do not all read one core's cache at once.
func (e *run) copyDirect(ctx context.Context) error {
	f := &e.flow
	for i := range f.Size {
		r := (f.Rank + i) % f.Size
		from, to, n := f.Route(r)
		if r < f.First || r >= f.End || n == 0 {
			continue
		}
		src, _ := e.buffersOf(r)
		if err := e.covers(src, from, n); err != nil {
			return err
		}
		err := e.strides(ctx, n, e.g.Plan.Stride, func(off, n int) error {
			buffer.Copy(f.Dst.From(to+off), src.From(from+off), n, cpu.Fetch)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// reduceDirect reduces this rank's shard from every src, into each dst that gets it.
func (e *run) reduceDirect(ctx context.Context, with op.Combiner) error {
	f, ops := &e.flow, &e.reducer
	if !f.Dealt {
		f.ShardByLines()
	}
	start, n := f.Part(f.Rank)
	if n == 0 {
		return nil
	}
	defer ops.drop()
	for r := range f.Size {
		src, dst := e.buffersOf(r)
		if err := e.covers(src, start, n); err != nil {
			return err
		}
		ops.ins = append(ops.ins, src.From(start))
		if !f.Kind.Scatters() && e.receives(r) {
			if err := e.covers(dst, f.ToDst(start), f.ToDst(n)); err != nil {
				return err
			}
			ops.outs = append(ops.outs, dst.From(f.ToDst(start)))
		}
	}
	if f.Kind.Scatters() {
		ops.outs = append(ops.outs, f.Dst)
	}
	return e.strides(ctx, n, e.wholeElems(e.g.Plan.Stride), func(off, n int) error { return e.reduce(ctx, with, off, n) })
}

// swapDirect is an AllToAll in which a dst is also a src, so that a rank cannot just read
// what it wants. Each pair of ranks has two parts to exchange, and each of the two
// exchanges half of them.
func (e *run) swapDirect(ctx context.Context) error {
	f, held := &e.flow, e.reducer.room(scratchBlock)
	for i := range f.Size {
		r := (f.Rank + i) % f.Size
		from, to, n := f.Route(r)
		src, dst := e.buffersOf(r)
		if err := e.covers(src, from, n); err != nil {
			return err
		}
		if err := e.covers(dst, from, n); err != nil {
			return err
		}
		start, end := 0, n
		if half := n / 2 &^ 63; f.Rank < r {
			end = half
		} else if f.Rank > r {
			start = half
		} else if f.InPlace {
			continue
		}
		err := e.strides(ctx, end-start, min(scratchBlock, e.g.Plan.Stride), func(off, n int) error {
			off += start
			f.Src.Read(held[:n], to+off)
			buffer.Copy(f.Dst.From(to+off), src.From(from+off), n, plainCopy)
			dst.Write(held[:n], from+off)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// strides calls work on n bytes a stride at a time, looking for a failure in between.
func (e *run) strides(ctx context.Context, n, stride int, work func(off, n int) error) (err error) {
	for off := 0; off < n && err == nil; off += stride {
		if off > 0 {
			e.g.Stride()
			failpoint.Hit(ctx, failpoint.Midway)
			if err := e.g.Check(ctx); err != nil {
				return err
			}
		}
		failpoint.Hit(ctx, failpoint.InStride)
		err = work(off, min(stride, n-off))
	}
	return err
}

// covers checks that a buffer of a peer's has n bytes at off.
func (e *run) covers(b *buffer.Buffer, off, n int) error {
	if off < 0 || n > b.Len()-off {
		return e.tooShort()
	}
	return nil
}

func (e *run) tooShort() error {
	return e.g.Fail(fault.Damaged("a peer's buffer is shorter than its call says"))
}

// writesToPeers reports whether the direct path of this kind may write to a peer's dst.
func writesToPeers(k layout.Kind) bool { return k.Reduces() && !k.Scatters() || k == layout.AllToAll }
