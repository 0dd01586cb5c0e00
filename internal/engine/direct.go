package engine

import (
	"context"

	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/buffer"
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
func (e *run) runDirect(ctx context.Context, with op.Combiner, r tune.Recipe, inPlace bool) error {
	if err := e.workDirect(ctx, with, r, inPlace); err != nil {
		return err
	}
	failpoint.Hit(ctx, failpoint.Midway)
	if err := e.checkLenders(); err != nil {
		return err
	}
	return e.step(ctx)
}

// workDirect is all that a rank does with its peers' buffers.
func (e *run) workDirect(ctx context.Context, with op.Combiner, r tune.Recipe, inPlace bool) error {
	e.g.SetBusy(true)
	defer e.giveBack() // even in a panic, or Shrink would wait for this rank for ever
	if err := e.g.Check(ctx); err != nil {
		return err
	}
	if err := e.borrow(); err != nil {
		return err
	}
	b := borrower{&e.task, r}
	switch {
	case e.flow.Kind.Reduces():
		return b.reduce(ctx, with)
	case inPlace && e.flow.Kind == layout.AllToAll:
		return b.swap(ctx)
	}
	return b.copy(ctx)
}

// A borrower is a rank that has its peers' buffers.
type borrower struct {
	*task
	recipe tune.Recipe
}

// buffersOf returns a rank's buffers.
func (b *borrower) buffersOf(rank int) (src, dst *buffer.Buffer) {
	if rank == b.flow.Rank {
		return &b.flow.Src, &b.flow.Dst
	}
	return &b.g.Loans[rank].Src, &b.g.Loans[rank].Dst
}

// copy reads what this rank takes straight from the peers' buffers. Each rank
// starts with a different one, so that they do not all read one core's cache at once.
func (b *borrower) copy(ctx context.Context) error {
	f := &b.flow
	return b.strides(ctx, min(f.Widest, f.Dst.Len()), b.stride(), func(off, stride int) error {
		for i := range f.Size {
			r := (f.Rank + i) % f.Size
			from, to, n := f.Route(r)
			if r < f.First || r >= f.End || n <= off {
				continue
			}
			src, _ := b.buffersOf(r)
			if err := b.covers(src, from, n); err != nil {
				return err
			}
			b.batch.add(fetch, f.Dst.From(to+off), src.From(from+off), min(stride, n-off))
		}
		b.move(b.recipe)
		return nil
	})
}

// reduce reduces this rank's shard from every src, into each dst that gets it.
func (b *borrower) reduce(ctx context.Context, with op.Combiner) error {
	f, work := &b.flow, &b.batch
	start, total := f.Part(f.Rank)
	if !f.Dealt {
		shards := shardsOf(f)
		start, total = shards.of(f.Rank)
	}
	return b.strides(ctx, total, b.wholeElems(b.stride()), func(off, n int) error {
		for r := range f.Size {
			src, dst := b.buffersOf(r)
			if err := b.covers(src, start, total); err != nil {
				return err
			}
			work.ins = append(work.ins, src.From(start+off))
			if !f.Dealt && b.receives(r) {
				if err := b.covers(dst, f.ToDst(start), f.ToDst(total)); err != nil {
					return err
				}
				work.outs = append(work.outs, dst.From(f.ToDst(start+off)))
			}
		}
		if f.Dealt {
			work.outs = append(work.outs, f.Dst.From(f.ToDst(off)))
		}
		work.reduces = n
		return b.perform(ctx, with, b.recipe)
	})
}

// swap is an AllToAll in which a dst is also a src, so that a rank cannot just read
// what it wants. Each pair of ranks has two parts to exchange, and each of the two
// exchanges half of them.
func (b *borrower) swap(ctx context.Context) error {
	f, held := &b.flow, b.batch.room(scratchBlock)
	for i := range f.Size {
		r := (f.Rank + i) % f.Size
		from, to, n := f.Route(r)
		src, dst := b.buffersOf(r)
		if err := b.covers(src, from, n); err != nil {
			return err
		}
		if err := b.covers(dst, from, n); err != nil {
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
		err := b.strides(ctx, end-start, min(scratchBlock, b.g.Plan.Stride), func(off, n int) error {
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

// stride returns how many bytes of each buffer go between two looks for a failure.
func (b *borrower) stride() int { return b.g.Plan.Stride * max(int(b.recipe.Threads), 1) }

// strides calls work on n bytes a stride at a time, looking for a failure in between.
func (b *borrower) strides(ctx context.Context, n, stride int, work func(off, n int) error) (err error) {
	defer b.batch.drop() // An error may leave it half filled.
	for off := 0; off < n && err == nil; off += stride {
		if off > 0 {
			b.g.Stride()
			failpoint.Hit(ctx, failpoint.Midway)
			if err := b.g.Check(ctx); err != nil {
				return err
			}
		}
		failpoint.Hit(ctx, failpoint.InStride)
		err = work(off, min(stride, n-off))
	}
	return err
}

// covers checks that a buffer of a peer's has n bytes at off.
func (b *borrower) covers(buf *buffer.Buffer, off, n int) error {
	if off < 0 || n > buf.Len()-off {
		return b.tooShort()
	}
	return nil
}

// writesToPeers reports whether the direct path of this kind may write to a peer's dst.
func writesToPeers(k layout.Kind) bool { return k.Reduces() && !k.Scatters() || k == layout.AllToAll }
