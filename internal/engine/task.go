package engine

import (
	"context"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/op"
)

// A task is what all the paths share of the collective in progress: the call, the steps that
// it takes, and the means to move its bytes. No path changes the flow.
type task struct {
	g        *group.Group
	flow     op.Flow
	counters Counters

	batch batch // the work of one turn or stride, which a path lists and perform does
	crew  crew
}

// post publishes a step after the opening one, unless the call must fail.
func (t *task) post(ctx context.Context) error {
	if err := t.g.Check(ctx); err != nil {
		return err
	}
	t.counters.Steps++
	t.g.Post()
	return nil
}

// step posts a step, and waits for every rank to do the same.
func (t *task) step(ctx context.Context) error {
	if err := t.post(ctx); err != nil {
		return err
	}
	return t.g.Await(ctx)
}

// perform does the batch as the recipe says, and empties it. with is the caller's function,
// here and elsewhere, or nil.
func (t *task) perform(ctx context.Context, with op.Combiner, r tune.Recipe) (err error) {
	if with != nil && t.batch.reduces > 0 {
		err = t.combine(ctx, with)
		t.batch.reduces = 0
	}
	t.move(r)
	return err
}

// move is perform for a batch that needs no function of the caller's.
func (t *task) move(r tune.Recipe) {
	t.counters.KernelCalls += int64(t.crew.do(&t.batch, r))
	t.batch.drop()
}

// combine does the batch's reduction with the caller's function. That sees only copies, and may
// take for ever, so meanwhile this rank does not count as busy with its peers' buffers.
func (t *task) combine(ctx context.Context, with op.Combiner) error {
	g, b, block := t.g, &t.batch, t.wholeElems(scratchBlock)
	busy := g.Me.Busy.Load() != 0
	for off := 0; off < b.reduces; off += block {
		n := min(block, b.reduces-off)
		room := b.room(2 * block)
		acc, next := room[:n], room[block:][:n]
		b.ins[0].Read(acc, off)
		for i := 1; i < len(b.ins); i++ {
			b.ins[i].Read(next, off)
			t.counters.KernelCalls++
			if !busy {
				with.Combine(acc, next)
				continue
			}
			g.SetBusy(false)
			with.Combine(acc, next)
			g.SetBusy(true)
			if err := g.Check(ctx); err != nil {
				return err
			}
		}
		for i := range b.outs {
			b.outs[i].Write(acc, off)
		}
	}
	return nil
}

// receives reports whether a rank gets the results of every shard of the reduction.
func (t *task) receives(rank int) bool {
	return t.flow.Kind != layout.Reduce || rank == int(t.flow.Root)
}

// wholeElems rounds n bytes down to whole elements, but to at least one.
func (t *task) wholeElems(n int) int {
	size := t.flow.Type.Elem.Size()
	return max(n/size, 1) * size
}

func (t *task) tooShort() error {
	return t.g.Fail(fault.Damaged("a peer's buffer is shorter than its call says"))
}

// shards divides the Src of a reduction whose caller has not, so that each rank can reduce one
// shard. They are whole cache lines where the elements allow, so that no two ranks write to one.
type shards struct {
	unit, total int // bytes
	each, extra int // units in every shard; how many shards have one more
}

func shardsOf(f *op.Flow) shards {
	size := f.Type.Elem.Size()
	s := shards{unit: max(64/size, 1) * size, total: f.Src.Len()}
	units := (s.total + s.unit - 1) / s.unit
	s.each, s.extra = units/f.Size, units%f.Size
	return s
}

// of returns the offset and length of a rank's shard. Rank 0's is the widest.
func (s *shards) of(rank int) (off, n int) {
	off = s.start(rank)
	return off, s.start(rank+1) - off
}

func (s *shards) start(rank int) int { return min((rank*s.each+min(rank, s.extra))*s.unit, s.total) }
