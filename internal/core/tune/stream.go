package tune

import "github.com/huddle/huddle/internal/core/layout"

// A Load is what a stream depends on, of a call that must be staged.
type Load struct {
	Kind layout.Kind
	// In and Out are the sizes of an operand and a result of a reduction, and otherwise 1.
	In, Out int
}

// A Stream is a recipe's sizes, fitted to one call and to the staging memory.
type Stream struct {
	Chunk   int  // bytes, or 0 if an element is too large
	Lag     int  // how many chunks are in a lane or on a board at once
	Replies bool // each rank reduces only its shard, and the results go back
}

// Stream returns the way to stage a call with one of its [Plan.Recipes].
func (p *Plan) Stream(l Load, r Recipe) Stream {
	// A pair's replies go back over the chunks that they answer, so they must be as long.
	s := Stream{Lag: max(int(r.Ahead), 1), Replies: replies(l.Kind) && (p.Shape.Size > 2 || l.In == l.Out)}
	room := p.room(l.Kind)
	if s.Replies {
		s.Lag, room = 1, room/(2*max(l.Out/l.In, 1))
	}
	if l.In > room {
		return Stream{}
	}
	// Chunks start on cache lines, unless an element's size or the user's choice rules that out.
	s.Chunk = min(int(r.Chunk), room)
	if unit := l.In * line / min(l.In&-l.In, line); s.Chunk >= unit && (!p.forced || s.Chunk%line == 0) {
		s.Chunk -= s.Chunk % unit
	} else {
		s.Chunk = max(s.Chunk/l.In, 1) * l.In
	}
	if s.Lag*s.Chunk > room {
		s.Lag = room / s.Chunk
	}
	return s
}

// replies reports whether several ranks want the same results of a reduction, or the same partial
// results.
func replies(kind layout.Kind) bool { return kind.Reduces() && !kind.Scatters() }

// onBoards reports whether a call of that kind stages the same bytes for several peers.
func (p *Plan) onBoards(kind layout.Kind) bool {
	return p.Shape.Size > 2 && (kind == layout.Broadcast || kind.Gathers())
}

// room returns the size of the lane or the board that a call of that kind stages in.
func (p *Plan) room(kind layout.Kind) int {
	if p.onBoards(kind) {
		return p.Shape.Board
	}
	return p.Shape.Lane
}
