package tune

import (
	"slices"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/cpu"
)

// A Way is what the size and the buffers of a call leave open to it.
type Way uint8

// The ways.
const (
	OnePiece Way = iota // it is staged all at once
	Staged              // it is staged in chunks
	Lendable            // peers can reach its buffers, so it may also go direct
	Ways
)

const (
	minTimed      = 2 << 10  // Every method copies less than this in the same way.
	minThreadWork = 64 << 10 // Less would not repay the waking of a thread.
)

// Lends reports whether a call on memory from Alloc, in which one rank needs up to that many
// bytes from another, is Lendable. A shorter one loses more by a second step than it could gain.
func (p *Plan) Lends(bytes int) bool { return p.forced || bytes > p.OnePiece }

// Recipes returns those worth trying on calls in which one rank takes from bytes to twice that
// from another. They are few and differ widely. The first is the one to start with.
func (p *Plan) Recipes(kind layout.Kind, way Way, bytes int) (recipes []Recipe) {
	wanted := p.Contenders
	switch {
	case wanted != nil:
	case p.Pinned != nil:
		wanted = []Recipe{*p.Pinned}
	default:
		wanted = p.candidates(kind, way, bytes)
	}
	for _, r := range wanted {
		if r = p.complete(r, kind, way, bytes); !slices.Contains(recipes, r) {
			recipes = append(recipes, r)
		}
	}
	return recipes
}

// candidates may leave fields open, and list recipes that come to the same.
func (p *Plan) candidates(kind layout.Kind, way Way, bytes int) []Recipe {
	switch {
	case way == OnePiece && bytes < minTimed:
		return []Recipe{{Copy: p.copy}}
	case way == OnePiece:
		return []Recipe{{Copy: p.copy}, {Copy: cpu.Memmove}}
	case way == Staged:
		return p.stagedRecipes(kind, bytes)
	case !p.stages() || p.forced || p.Crowd > 1: // In a crowded job, nothing makes up for more steps.
		return p.directRecipes(kind, bytes)
	case replies(kind) || bytes >= p.l2/2:
		return append(p.directRecipes(kind, bytes), p.stagedRecipes(kind, bytes)...)
	}
	// The direct path leaves the buffers' cache lines with the peers, so their owner pays when it next
	// writes them, which no timing of the call shows. An allreduce moves those lines anyway.
	return p.stagedRecipes(kind, bytes)
}

func (p *Plan) directRecipes(kind layout.Kind, bytes int) []Recipe {
	list := []Recipe{{Copy: p.copy}}
	if bytes >= minChunk {
		list = append(list, Recipe{Copy: p.copy, Weave: true})
	}
	if bytes >= minChunk && !kind.Reduces() {
		list = append(list, Recipe{Copy: cpu.Memmove})
	}
	if p.uncached(bytes) && !kind.Reduces() {
		list = append(list, Recipe{Copy: cpu.Stream})
	}
	for _, n := range p.threadCounts(bytes) {
		list = append(list, Recipe{Copy: p.copy, Threads: n})
	}
	for i := range list {
		list[i].Direct = true
	}
	return list
}

func (p *Plan) stagedRecipes(kind layout.Kind, bytes int) []Recipe {
	list := []Recipe{{Copy: p.copy}, {Copy: p.copy, Weave: true}, {Copy: cpu.Memmove}}
	if p.uncached(bytes) && kind != layout.ReduceScatter && kind != layout.ReduceScatterV {
		list = append(list, Recipe{Copy: cpu.Stream, Chunk: int32(p.Chunk)})
	}
	if p.Crowd > 1 { // Ranks take turns, so no rank's times would show what more steps cost.
		return list
	}
	chunk, half := int32(p.Chunk), int32(p.room(kind)/2)
	if p.onBoards(kind) {
		chunk = int32(p.Common)
	}
	if replies(kind) {
		bytes /= p.Shape.Size
	}
	if oneWay(kind) {
		// Its readers do not write over the lane, so they may write it back instead. And the more
		// of the lane is used, the fewer of its lines are still in a reader's cache.
		list = append(list,
			Recipe{Copy: p.copy, Weave: true, WriteBack: true, Chunk: chunk, Ahead: 2},
			Recipe{Copy: p.copy, WriteBack: true, Ahead: 4})
		if bytes >= 2*int(chunk) {
			list = append(list, Recipe{Copy: cpu.Memmove, Chunk: half / 4, Ahead: 4})
		}
	}
	if quarter := max(chunk/4, minChunk); bytes > int(quarter) && quarter < chunk { // leaves more of L2 to the buffers
		list = append(list, Recipe{Copy: p.copy, Chunk: quarter})
	}
	if bytes > int(chunk) && half > chunk { // few steps, as suits ranks that are often interrupted
		list = append(list, Recipe{Copy: p.copy, Chunk: half}, Recipe{Copy: p.copy, Weave: true, Chunk: half})
	}
	for _, n := range p.threadCounts(bytes) {
		list = append(list, Recipe{Copy: p.copy, Chunk: half, Threads: n})
	}
	return list
}

// uncached reports whether buffers of that size are far too large for a core's own caches.
func (p *Plan) uncached(bytes int) bool { return bytes >= 4*p.l2 }

// threadCounts returns the numbers of threads worth trying: as many as a rank has CPUs and work
// for, and fewer in case those fill the memory's bandwidth.
func (p *Plan) threadCounts(bytes int) (counts []uint8) {
	for n := min(p.threads, bytes/minThreadWork); n > 1; n /= 4 {
		counts = append(counts, uint8(n))
	}
	return counts
}

// oneWay reports whether some ranks only give in a call of that kind, and the others only take.
func oneWay(kind layout.Kind) bool { return kind.Rooted() && !kind.Reduces() }

// complete fills in what r leaves open, and clears what does not apply to the call, so that two
// recipes that would do the same are equal.
func (p *Plan) complete(r Recipe, kind layout.Kind, way Way, bytes int) Recipe {
	if p.copies&(1<<r.Copy) == 0 {
		r.Copy = p.copy
	}
	if way == OnePiece {
		return Recipe{Copy: r.Copy}
	}
	if r.Threads = min(r.Threads, MaxThreads); r.Threads == 1 {
		r.Threads = 0
	}
	if !p.stages() || r.Direct && way == Lendable {
		return Recipe{Direct: true, Copy: r.Copy, Weave: r.Weave, Threads: r.Threads}
	}
	r.Direct, r.WriteBack = false, r.WriteBack && oneWay(kind) && !p.onBoards(kind)
	usual := p.usual(kind, bytes)
	if r.Chunk <= 0 || p.forced {
		r.Chunk = usual.Chunk
	}
	if r.Ahead == 0 {
		r.Ahead = usual.Ahead
	}
	r.Ahead = min(r.Ahead, maxAhead)
	if replies(kind) {
		r.Ahead = 0
	}
	return r
}

// stages reports whether the group has any use for staging memory.
func (p *Plan) stages() bool { return p.Shape.Lane > 0 && p.Shape.Size > 1 }

// usual returns the chunk and the lead that suit most machines.
func (p *Plan) usual(kind layout.Kind, bytes int) Recipe {
	chunk, ahead := p.Chunk, 2
	if p.onBoards(kind) {
		chunk = p.Common
	}
	switch {
	case p.Shape.Size == 2 && !kind.Rooted():
		ahead = 1 // Both ends do the same, so neither could gain by running ahead.
	case p.forced:
	case p.Crowd > 1:
		ahead = 1 // Nothing overlaps, and each turn costs a context switch.
	case oneWay(kind):
		// One end writes and the other reads. Several chunks let them do so at once.
		chunk = min(chunk/2, max(bytes/4, minChunk)) &^ (line - 1)
	}
	return Recipe{Chunk: int32(chunk), Ahead: uint8(ahead)}
}
