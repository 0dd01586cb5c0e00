package engine

import (
	"context"

	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/op"
)

// A call of a few KiB goes in one piece. It is the inline path with more room: each rank
// copies all that it gives into staging memory before the opening step, and afterwards
// takes or reduces all that it needs.
//
//	              rank 0                    rank 1
//	before        src0 -> staging           src1 -> staging
//	opening step  ------------------------------------------
//	after         dst0 = src0 op staged1    dst1 = staged0 op src1
//
// In an allreduce every rank thus does all the arithmetic. At this size, that costs less
// than the step that it would take to share it out.

func (e *run) offerOnePiece() {
	f, with := &e.flow, e.g.Plan.Copy()
	for r := range f.Size {
		if r == f.Rank {
			continue
		}
		off, n := 0, f.Gives
		if f.Dealt {
			off, n = f.Part(r)
		}
		e.counters.StagedBytes += int64(n)
		buffer.Copy(buffer.Of(e.staging.outbox(r, f.Dealt)), f.Src.From(off), n, with.Publish)
		if !f.Dealt {
			break // One copy serves all.
		}
	}
}

func (e *run) runOnePiece(ctx context.Context, with op.Combiner) error {
	e.path = onePiece
	e.staging.swap()
	return e.deliver(ctx, with, e.staging.inboxes(e.flow.Dealt), false)
}
