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

// minThreadWork is the least that repays the waking of a thread.
const minThreadWork = 64 << 10

// Way returns what is open to a call in which one rank takes up to that many bytes from another,
// if it cannot be lent.
func (p *Plan) Way(kind layout.Kind, bytes int) Way {
	if bytes > p.OnePiece || bytes > p.oneWay && oneWay(kind) {
		return Staged
	}
	return OnePiece
}

// Lends reports whether such a call on memory from Alloc is Lendable. A shorter one loses more
// by a second step than it could gain.
func (p *Plan) Lends(kind layout.Kind, bytes int) bool {
	return p.forced || bytes > p.OnePiece && (bytes >= p.l2/4 || replies(kind) || p.Crowd > 1 || p.Pinned != nil || p.Contenders != nil)
}

// Copy returns the instruction for calls that are too short to have a recipe.
func (p *Plan) Copy() cpu.Method { return p.copy }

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
	case way == Staged:
		return p.stagedRecipes(kind, bytes)
	case !p.stages() || p.forced || p.Crowd > 1: // In a crowded job, nothing makes up for more steps.
		return p.directRecipes(kind, bytes)
	case replies(kind): // Staging moves the same lines between the cores, and copies them too.
		return append(p.directRecipes(kind, bytes), p.stagedRecipes(kind, bytes)[0])
	}
	return slices.Insert(p.stagedRecipes(kind, bytes), 1, p.directRecipes(kind, bytes)...)
}

func (p *Plan) directRecipes(kind layout.Kind, bytes int) []Recipe {
	list := []Recipe{{Direct: true, Copy: p.copy}}
	if bytes >= minChunk {
		list = append(list, Recipe{Direct: true, Copy: p.copy, Weave: true})
	}
	if p.uncached(bytes) && !kind.Reduces() {
		list = append(list, Recipe{Direct: true, Copy: cpu.Stream})
	}
	for _, n := range p.threadCounts(bytes) {
		list = append(list, Recipe{Direct: true, Copy: p.copy, Threads: n})
	}
	return list
}

func (p *Plan) stagedRecipes(kind layout.Kind, bytes int) (list []Recipe) {
	chunk, half := int32(p.Chunk), int32(p.room(kind)/2)
	if p.onBoards(kind) {
		chunk = int32(p.Common)
	}
	add := func(when bool, r Recipe) {
		if when {
			list = append(list, r)
		}
	}
	// With many ranks, a turn has as many streams as a CPU can follow without weaving.
	add(p.Shape.Size > 2 || p.Crowd > 1, Recipe{Copy: p.copy})
	woven := Recipe{Copy: p.copy, Weave: true, WriteBack: true, Chunk: chunk}
	if oneWay(kind) && p.Crowd == 1 && bytes <= 8*int(chunk) { // It has too few chunks to gain by running ahead.
		if woven.Ahead = 1; bytes <= 2*int(chunk) {
			woven.Chunk /= 2
		}
	}
	add(true, woven)
	add(p.uncached(bytes) && (!kind.Reduces() || replies(kind)), Recipe{Copy: cpu.Stream, Chunk: chunk})
	add(true, Recipe{Copy: p.copy})
	add(true, Recipe{Copy: cpu.Memmove})
	if p.Crowd > 1 { // Ranks take turns, so no rank's times would show what more steps cost.
		return list
	}
	if replies(kind) {
		bytes /= p.Shape.Size
	}
	for _, n := range p.threadCounts(bytes) {
		add(true, Recipe{Copy: p.copy, Chunk: half, Threads: n})
	}
	long, quarter := bytes > int(chunk) && half > chunk, max(chunk/4, minChunk)
	// The more of a lane is used, the fewer of its lines are still in the reader's cache.
	add(long && oneWay(kind), Recipe{Copy: p.copy, Chunk: half / 4, Ahead: 4})
	add(long && oneWay(kind), Recipe{Copy: cpu.Memmove, Chunk: chunk / 2, Ahead: maxAhead})
	add(long, Recipe{Copy: p.copy, Weave: true, WriteBack: true, Chunk: min(2*chunk, half)})
	// Few steps suit ranks that are often interrupted, and small chunks leave more of L2 to the buffers.
	add(long, Recipe{Copy: p.copy, Weave: p.uncached(bytes), WriteBack: p.uncached(bytes), Chunk: half})
	add(bytes > int(quarter) && quarter < chunk, Recipe{Copy: p.copy, Chunk: quarter})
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
