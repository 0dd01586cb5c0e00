package tune

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/huddle/huddle/internal/core/layout"
)

func TestEveryPlanKeepsTheLimits(t *testing.T) {
	job := new(layout.Job)
	for _, tuning := range []layout.Tuning{
		{CPUs: 2, L1: 32 << 10, L2: 512 << 10, Inline: -1},
		{CPUs: 512, L1: 128 << 10, L2: 16 << 20, Inline: -1, Copies: 7},
		{CPUs: 512, Chunk: 1},
		{CPUs: 4096, L1: 48 << 10, L2: 1280 << 10, Inline: -1, Copies: 7},
		{CPUs: 512, Pinned: true, Recipe: layout.Recipe{Copy: 200, Chunk: math.MinInt32, Ahead: 255, Threads: 255}},
		{CPUs: 512, Pinned: true, Recipe: layout.Recipe{Chunk: math.MaxInt32, Ahead: 3}},
		{Chunk: maxLanes, Inline: maxInline},
		{CPUs: -1, L1: math.MaxInt64, L2: math.MinInt64, Chunk: math.MaxInt64, Inline: math.MaxInt64},
	} {
		for size := 1; size <= layout.MaxRanks; size++ {
			job.Size, job.Tuning = int64(size), tuning
			p := For(job, size, true)
			s := p.Shape
			if s.Len()/size > 4<<20 || s.Lane%line != 0 || s.Board%line != 0 ||
				p.Chunk < 1 || p.Chunk > s.Lane || p.Common < 1 || p.Common > s.Board || size > 2 && s.Lane > s.Board ||
				p.Inline > min(p.OnePiece, layout.PayloadSize) || p.OnePiece > s.Board || size == 2 && p.OnePiece > s.Lane ||
				p.Stride < 1 {
				t.Fatalf("%+v gives %+v, with %d bytes a rank", tuning, p, s.Len()/size)
			}
			if size <= 17 || size%55 == 0 || size == layout.MaxRanks {
				checkStreams(t, &p)
			}
		}
	}
}

// checkStreams checks that every kind of stream fits in the lane or on the board that it uses.
func checkStreams(t *testing.T, p *Plan) {
	loads := []Load{
		{Kind: layout.Broadcast, In: 1, Out: 1}, {Kind: layout.Gather, In: 1, Out: 1}, {Kind: layout.AllGather, In: 1, Out: 1},
		{Kind: layout.Scatter, In: 1, Out: 1}, {Kind: layout.AllToAll, In: 1, Out: 1},
		{Kind: layout.Reduce, In: 16, Out: 16}, {Kind: layout.Scan, In: 8, Out: 8}, {Kind: layout.ReduceScatter, In: 2, Out: 8},
		{Kind: layout.AllReduce, In: 2, Out: 8}, {Kind: layout.AllReduce, In: 8, Out: 2}, {Kind: layout.AllReduce, In: 1001, Out: 1001},
	}
	for _, l := range loads {
		for _, r := range slices.Concat(p.Recipes(l.Kind, Staged, 1), p.Recipes(l.Kind, Staged, 64<<10), p.Recipes(l.Kind, Staged, 1<<40)) {
			s, room := p.Stream(l, r), p.Shape.Lane
			if p.Shape.Size > 2 && (l.Kind == layout.Broadcast || l.Kind == layout.Gather || l.Kind == layout.AllGather) {
				room = p.Shape.Board
			}
			if p.Shape.Size == 1 || s.Chunk == 0 && l.In > 16 { // Only a caller's function has elements too large for a chunk.
				continue
			}
			need := s.Lag * s.Chunk
			if s.Replies {
				need = 2 * s.Chunk / l.In * max(l.In, l.Out)
			}
			if s.Chunk < 1 || s.Chunk%l.In != 0 || s.Lag < 1 || s.Replies && s.Lag != 1 || need > room || r.Direct || r.Threads > MaxThreads ||
				s.Chunk%line != 0 && l.In <= 16 && !p.forced && p.Pinned == nil {
				t.Fatalf("%+v gives %+v for %+v and %v", *p, s, l, r)
			}
		}
	}
}

func TestTheInlineLimitFallsAsTheGroupGrows(t *testing.T) {
	job := &layout.Job{Size: 512, Tuning: layout.Tuning{CPUs: 512, L1: 32 << 10, Inline: -1}}
	for size, want := range map[int][2]int{2: {512, 16 << 10}, 9: {512, 2048}, 17: {256, 1024}, 65: {64, 256}, 512: {64, 64}} {
		if p := For(job, size, true); p.Inline != want[0] || p.OnePiece != want[1] {
			t.Errorf("%d ranks go inline up to %d and in one piece up to %d, want %v", size, p.Inline, p.OnePiece, want)
		}
	}
}

func TestThreadsAreTriedOnlyWithinARanksCPUs(t *testing.T) {
	for cpus, want := range map[int64]uint8{2: 0, 7: 0, 8: 2, 50: 12, 4096: MaxThreads} {
		p := For(&layout.Job{Size: 4, Tuning: layout.Tuning{CPUs: cpus, Inline: -1, Copies: 7}}, 2, true)
		for _, way := range []Way{Staged, Lendable} {
			var most uint8
			recipes := p.Recipes(layout.AllReduce, way, 64<<20)
			for _, r := range recipes {
				most = max(most, r.Threads)
			}
			if most != want || recipes[0].Threads != 0 {
				t.Errorf("4 ranks with %d CPUs try %v", cpus, recipes)
			}
		}
	}
}

func TestOverrides(t *testing.T) {
	t.Setenv("HUDDLE_CHUNK", "8k")
	t.Setenv("HUDDLE_INLINE", "0")
	tuning, err := Read(2)
	if p := For(&layout.Job{Size: 2, Tuning: tuning}, 2, true); err != nil || p.Chunk != 8<<10 || p.OnePiece != 0 {
		t.Fatalf("got %+v, %v", p, err)
	}
	for _, bad := range []string{"0", "1G", "much"} {
		t.Setenv("HUDDLE_CHUNK", bad)
		if _, err := Read(2); err == nil || !strings.Contains(err.Error(), "HUDDLE_CHUNK") {
			t.Errorf("%s: got %v", bad, err)
		}
	}
}
