// Package tune derives thresholds and recipes from the caches, the CPUs and the number of
// ranks, and chooses among recipes by their times. None of them can change a result.
package tune

import (
	"cmp"
	"fmt"
	"math/bits"
	"os"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/bytesize"
	"github.com/huddle/huddle/internal/machine/cpu"
	"github.com/huddle/huddle/internal/machine/host"
)

const (
	line = 64
	// A member's two boards and its lanes, with its slots, stay under 4 MiB.
	maxBoard = 832 << 10
	maxLanes = 2 << 20
	maxChunk = 1 << 20
	// However small the chunk, a board holds the references of the direct path, and
	// lanes hold whole elements for a caller's function.
	minRoom = 64 << 10
	// Up to this size a copy is cheaper than the direct path's second step.
	maxInline = 512
	// Inline, a rank reads every peer's payload. That is at most this much in all, or a line each.
	maxPayloads = 4 << 10
	maxOnePiece = 64 << 10
	maxCache    = 1 << 30
	// A copy between cores of less than this is mostly the wait for its first line.
	minChunk = 16 << 10
)

// FirstStep is where the step counters of new jobs start. Tests move it.
var FirstStep uint32

// CPUs, if not 0, is how many new jobs are told that they have. Tests set it, to run the plans of
// larger machines.
var CPUs int

// Read returns the tuning for ranks that have cpus between them, with the
// overrides in HUDDLE_RECIPE, HUDDLE_CHUNK and HUDDLE_INLINE.
func Read(cpus int) (layout.Tuning, error) {
	caches := host.ReadCaches()
	t := layout.Tuning{CPUs: int64(cmp.Or(CPUs, cpus)), L1: int64(caches.L1), L2: int64(caches.L2), Inline: -1, FirstStep: int64(FirstStep)}
	for _, m := range cpu.ReadMethods() {
		t.Copies |= 1 << m
	}
	if text := os.Getenv("HUDDLE_RECIPE"); text != "" {
		r, err := ParseRecipe(text)
		if err != nil {
			return t, fmt.Errorf("HUDDLE_RECIPE: %w", err)
		}
		t.Pinned, t.Recipe = true, layout.Recipe(r)
	}
	if err := override(&t.Chunk, "HUDDLE_CHUNK", 1, maxChunk); err != nil {
		return t, err
	}
	return t, override(&t.Inline, "HUDDLE_INLINE", 0, maxOnePiece)
}

func override(value *int64, name string, lo, hi int64) error {
	text := os.Getenv(name)
	if text == "" {
		return nil
	}
	n, err := bytesize.Parse(text)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if n < lo || n > hi {
		return fmt.Errorf("%s=%s is not between %d and %d bytes", name, text, lo, hi)
	}
	*value = n
	return nil
}

// A Plan is the sizes, in bytes, for one group. Every member must come to the same ones, so
// they and its methods depend on nothing of this process's own.
type Plan struct {
	Shape layout.Shape
	Crowd int // the job's ranks for each of its CPUs, rounded up

	Inline   int // up to this, a call goes inline
	OnePiece int // up to this, a call that must be staged goes in one piece
	Chunk    int // usually staged for each peer in one turn
	Common   int // the same, when every peer gets the same bytes
	Stride   int // done on the direct path between looks for a failure

	Pinned     *Recipe  // the user's choice, or nil
	Contenders []Recipe // a test's choice, or nil

	l2      int
	oneWay  int        // OnePiece, for a call whose reader could write the lane back
	threads int        // CPUs for each rank of the job, rounded down
	forced  bool       // the user has chosen the chunk
	copies  uint8      // a bit for each cpu.Method that recipes may use
	copy    cpu.Method // the one to start with
}

// For returns the plan for a group of size members in job. Every value is in
// range whatever job holds.
func For(job *layout.Job, size int, staging bool) Plan {
	t := job.Tuning
	l1, l2 := int(min(max(t.L1, 8<<10), maxCache)), int(min(max(t.L2, 64<<10), maxCache))
	peers := max(size-1, 1)
	ranks := min(max(job.Size, 1), layout.MaxRanks)
	p := Plan{Crowd: int((ranks-1)/max(t.CPUs, 1)) + 1, l2: l2, threads: int(min(max(t.CPUs/ranks, 1), MaxThreads))}
	if p.copies, p.copy = t.Copies, cpu.Movsb; p.copies&(1<<cpu.Movsb) == 0 {
		p.copy = cpu.Method(bits.TrailingZeros8(p.copies) % 8)
	}
	if t.Pinned {
		if p.Pinned = new(Recipe(t.Recipe)); p.copies&(1<<p.Pinned.Copy) != 0 {
			p.copy = p.Pinned.Copy
		}
	}

	// In one piece, each rank reads all its peers' data, which should fit in L1 easily. In a
	// crowded job a step costs a context switch, which is worth more reading than that.
	p.Inline, p.OnePiece = min(max(maxPayloads/peers&^(line-1), line), maxInline), l1/2/peers
	if p.Crowd > 1 {
		p.Inline, p.OnePiece = maxInline, 4*p.OnePiece
	}
	p.OnePiece = min(max(p.OnePiece, p.Inline), maxOnePiece)
	if t.Inline >= 0 {
		p.OnePiece = int(min(t.Inline, maxOnePiece))
		p.Inline = min(p.OnePiece, maxInline)
	}
	if p.oneWay = p.OnePiece; t.Inline < 0 && p.Crowd == 1 && size == 2 {
		p.oneWay /= 2
	}

	// The lanes that a rank works on should stay in its L2, beside the buffers that
	// stream through it. In a crowded job each step costs every rank a context
	// switch, so few steps matter more.
	p.Chunk, p.Common = max(l2/8/peers, 4<<10)&^(line-1), l2/8&^(line-1)
	if p.Crowd > 1 {
		p.Chunk, p.Common = maxChunk, maxBoard
	}
	p.Stride = max(2*l2/size, 4<<10) &^ (line - 1)
	// Lanes and boards are as large as the limit allows, though most recipes use only their start.
	want := maxChunk
	if p.forced = t.Chunk > 0; p.forced {
		n := int(min(t.Chunk, maxChunk))
		p.Chunk, p.Common, p.Stride, want = n, n, n, 2*n
	}
	room := func(least, most int) int { return min(max(want, least)+2*line-1, most) &^ (2*line - 1) }
	lane, board := room(2*minRoom, maxChunk), minRoom // A pair sends everything by lane.
	if size == 1 {
		lane = minRoom
	} else if size > 2 {
		lane = room(2*minRoom/peers, min(maxLanes/peers, maxBoard))
		board = room(max(lane, minRoom), maxBoard)
	}
	p.Chunk, p.Common = min(p.Chunk, lane), min(p.Common, board)

	p.Shape = layout.Shape{Size: size}
	if staging {
		p.Shape.Board, p.Shape.Lane = board, lane
	}
	return p
}
