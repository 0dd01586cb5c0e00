package engine

import (
	"context"

	"github.com/huddle/huddle/internal/op"
)

// A relay stands in for a stream when an element is too large for a chunk, which only a caller's
// function can reduce. The ranks take turns to publish each element on their boards.
type relay struct {
	*task
	staging *staging
}

func (p relay) run(ctx context.Context, with op.Combiner) error {
	f := &p.flow
	size := f.Type.Elem.Size()
	room := p.batch.room(2 * size)
	acc, next := room[:size], room[size:]
	from := 0
	if f.Kind.Scatters() {
		from, _ = f.Part(f.Rank)
	}
	for off := 0; off < f.Src.Len(); off += size {
		wanted := from <= off && off < from+f.Dst.Len()
		for r := range f.Size {
			if err := p.pass(ctx, next, r, off); err != nil {
				return err
			}
			if r == 0 {
				copy(acc, next)
			} else if wanted {
				with.Combine(acc, next)
				p.counters.KernelCalls++
			}
		}
		if wanted {
			f.Dst.Write(acc, off-from)
		}
	}
	return nil
}

// pass fills into, on every rank, from source's Src at off.
func (p relay) pass(ctx context.Context, into []byte, source, off int) error {
	for done := 0; done < len(into); {
		board := p.staging.board(source)
		if source == p.flow.Rank {
			n := min(len(board), len(into)-done)
			p.counters.StagedBytes += int64(n)
			p.flow.Src.Read(board[:n], off+done)
		}
		if err := p.step(ctx); err != nil {
			return err
		}
		p.staging.swap()
		done += copy(into[done:], board)
	}
	return nil
}
