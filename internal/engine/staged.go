package engine

import (
	"context"

	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/op"
)

// A stream is the staged path, on which what each rank gives goes through the staging memory
// in chunks. In turn t a rank waits until all have posted turn t-lag, takes chunk t-lag from its
// peers, stages its own chunk t, and posts. Turn 0 is the opening step. With a lag of 2:
//
//	turn     0       1       2        3        4
//	stage    0       1       2        3
//	take                     0        1        2 ...
//	side     A       A       B        B        A
//
// Chunk t lies at position t%lag, and the sides swap every lag turns, so a position is
// written only once its last contents have been taken. A writer can thus be up to twice
// lag chunks ahead of its readers, and neither waits for the other while they keep pace.
// What a rank gives itself is never staged. The last round of lag turns is made up with
// empty ones, because only a whole round leaves the sides as the next call needs them.
//
// A reduction takes a chunk by reducing it from all ranks in one pass, in rank order. If
// several ranks want the same results, each reduces only its own shard, and replies:
//
//	turn t     stage chunk t of each peer's shard
//	turn t+1   take chunk t of our own shard: reduce it, into dst and into staging
//	turn t+2   collect chunk t of each peer's results
//
// The lag is then 1. A reply for several peers goes on the board. Any other goes back in the
// position that its chunk came in, so the chunks alternate between two, one for each side. Either
// way a rank stages over what it has last read, in the next call too. Whoever computes an
// element, and in whatever chunk, it is the same expression.
//
// take, collect and stage only list their work in the batch. The recipe says how it is done.
type stream struct {
	*task
	staging *staging

	recipe tune.Recipe
	tune.Stream
	shards shards // if there are Replies
	first  int    // the side in turn 0
}

// open begins a call with turn 0, which a step must then publish. It fails if an element is too
// large for a chunk. Ranks that agree on the call and the recipe get the same stream.
func (s *stream) open(r tune.Recipe) (ok bool) {
	f := &s.flow
	load := tune.Load{Kind: f.Kind, In: 1, Out: 1}
	if f.Kind.Reduces() {
		load.In = f.Type.Elem.Size()
		load.Out = f.ToDst(load.In)
	}
	s.recipe, s.Stream = r, s.g.Plan.Stream(load, r)
	if s.Chunk == 0 {
		return false
	}
	if s.Replies {
		s.shards, s.first = shardsOf(f), s.staging.side
	}
	s.stage(0)
	s.move(r)
	return true
}

// run follows the step that published turn 0.
func (s *stream) run(ctx context.Context, with op.Combiner) error {
	opening, posts := s.g.Step(), s.countPosts()
	for t := 1; t < posts+s.Lag; t++ {
		if t > s.Lag { // Turn 0 has been waited for already.
			if err := s.g.AwaitStep(ctx, opening+uint32(t-s.Lag)); err != nil {
				return err
			}
		}
		if t%s.Lag == 0 {
			s.staging.swap()
		}
		if t >= s.Lag {
			s.take(t - s.Lag)
		}
		if s.Replies && t >= 2 {
			s.collect(t - 2)
		}
		s.stage(t) // last, over what has just been read
		if err := s.perform(ctx, with, s.recipe); err != nil {
			return err
		}
		if t < posts {
			failpoint.Hit(ctx, failpoint.Midway)
			if err := s.post(ctx); err != nil {
				return err
			}
		}
	}
	if s.repliesOnBoards() { // The last turn had no use for the lanes, so each goes back to its last reader.
		s.staging.swapLanes()
	}
	return nil
}

func (s *stream) repliesOnBoards() bool { return s.flow.Kind == layout.AllReduce && s.flow.Size > 2 }

// countPosts returns how many turns end with a step. The Lag turns after them only take what is
// left. It lowers the lag to the number of chunks, which moves none of them.
func (s *stream) countPosts() int {
	widest := s.flow.Widest
	if s.Replies {
		_, widest = s.shards.of(0)
	}
	chunks := max((widest+s.Chunk-1)/s.Chunk, 1)
	if s.Replies {
		return chunks + 1 // for the last reply
	}
	s.Lag = min(s.Lag, chunks)
	return (chunks + s.Lag - 1) / s.Lag * s.Lag
}

// dealt reports whether each peer takes its own part of Src, and not all of it.
func (s *stream) dealt() bool { return s.flow.Dealt || s.Replies }

// part returns the offset and length of what a rank takes of Src.
func (s *stream) part(rank int) (off, n int) {
	switch {
	case s.Replies:
		return s.shards.of(rank)
	case s.flow.Dealt:
		return s.flow.Part(rank)
	}
	return 0, s.flow.Gives
}

// chunk returns the offset and length of chunk t within n bytes. The length is not positive if
// there is no such chunk.
func (s *stream) chunk(t, n int) (off, length int) { return t * s.Chunk, min(s.Chunk, n-t*s.Chunk) }

// position returns where chunk t lies in a lane or on a board.
func (s *stream) position(t int) int {
	if s.Replies && !s.repliesOnBoards() {
		return (s.first + t) % 2 * s.Chunk
	}
	return t % s.Lag * s.Chunk
}

// stage copies chunk t of what this rank gives into the staging memory.
func (s *stream) stage(t int) {
	f, dealt := &s.flow, s.dealt()
	for r := 0; r < f.Size && f.Gives > 0; r++ {
		if r == f.Rank {
			continue
		}
		start, n := s.part(r)
		if off, n := s.chunk(t, n); n > 0 {
			s.counters.StagedBytes += int64(n)
			s.batch.add(publish, buffer.Of(s.staging.outbox(r, dealt)[s.position(t):]), f.Src.From(start+off), n)
		}
		if !dealt {
			break // One copy serves all.
		}
	}
}

// take copies chunk t of what each rank gives this one into Dst, or reduces them.
func (s *stream) take(t int) {
	f := &s.flow
	if f.Kind.Reduces() {
		s.reduce(t)
		return
	}
	inboxes, way := s.staging.inboxes(f.Dealt), fetch
	if f.Gives == 0 && s.staging.inLanes(f.Dealt) {
		way = fetchLast
	}
	for r := f.First; r < f.End; r++ {
		from, to, n := f.Route(r)
		switch off, n := s.chunk(t, n); {
		case n <= 0:
		case r == f.Rank:
			s.batch.add(fetch, f.Dst.From(to+off), f.Src.From(from+off), n)
		default:
			s.batch.add(way, f.Dst.From(to+off), buffer.Of(inboxes[r][s.position(t):]), n)
		}
	}
}

// reduce reduces chunk t of this rank's part.
func (s *stream) reduce(t int) {
	f, b := &s.flow, &s.batch
	sources := f.End
	if s.Replies {
		sources = f.Size
	}
	start, n := s.part(f.Rank)
	off, n := s.chunk(t, n)
	if n <= 0 || sources == 0 {
		return
	}
	b.reduces = n
	at := s.position(t)
	for r, inbox := range s.staging.inboxes(s.dealt())[:sources] {
		if r == f.Rank {
			b.ins = append(b.ins, f.Src.From(start+off))
		} else {
			b.ins = append(b.ins, buffer.Of(inbox[at:]))
		}
	}
	switch { // where the results go
	case !s.Replies:
		b.outs = append(b.outs, f.Dst.From(f.ToDst(off)))
	case f.Kind == layout.AllReduce:
		b.outs = append(b.outs, f.Dst.From(f.ToDst(start+off)), buffer.Of(s.staging.common()[f.ToDst(at):]))
	default: // a Reduce or a Scan
		for r := range f.Size {
			if r == f.Rank && s.receives(r) {
				b.outs = append(b.outs, f.Dst.From(start+off))
			} else if s.receives(r) {
				b.outs = append(b.outs, buffer.Of(s.staging.lane(r)[at:]))
			}
		}
	}
}

// collect copies the results for chunk t of the peers' shards into Dst.
func (s *stream) collect(t int) {
	f := &s.flow
	inboxes := s.staging.inboxes(f.Kind != layout.AllReduce) // Its reply is one for all.
	for owner := 0; owner < f.Size && s.receives(f.Rank); owner++ {
		start, n := s.part(owner)
		if off, n := s.chunk(t, n); n > 0 && owner != f.Rank {
			s.batch.add(fetch, f.Dst.From(f.ToDst(start+off)), buffer.Of(inboxes[owner][f.ToDst(s.position(t)):]), f.ToDst(n))
		}
	}
}
