package op

import (
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/kernel"
)

// A Flow is a checked call, restated as what one rank gives and what it takes. Past
// this point the kinds are alike: every collective fills Dst from the Src of ranks First
// to End-1, by copying each into its place or by reducing them all.
//
//	            Src is Dealt   Dst is Gathered   takes from
//	AllReduce   no             no                all
//	Broadcast   no             no                the root
//	AllGather   no             yes               all
//	Scatter     yes            no                the root
//	AllToAll    yes            yes               all
//
// All lengths and offsets are in bytes. A rank reuses one Flow, so that checking a call
// allocates nothing.
type Flow struct {
	Rank, Size int
	Traffic
	Dst, Src buffer.Buffer
	Type     *Type
	Into     *Type // if Scaled
	Scale    float64

	// If Dealt, rank r takes Src from Parts[r] to Parts[r+1]. Otherwise a rank that
	// takes any of it takes all.
	Parts []int
	// If Gathered, what rank r gives goes in Dst from Places[r] to Places[r+1]. Otherwise
	// it is as long as Dst.
	Places []int
	// In an AllToAllV, this rank's part of rank r's Src starts at Starts[r].
	Starts []int

	lists lists
}

// Traffic is the part of a Flow that starts from zero in each call.
type Traffic struct {
	layout.Call // what the ranks compare

	First, End int // the ranks that this one takes from
	Gives      int // the length of Src if a peer needs any of it, or else 0
	Widest     int // the most that any rank takes from one other, which sets the number of chunks
	Reach      int // the most that any rank gives, which must fit in a slot to go inline

	Dealt, Gathered bool // see Parts and Places
	InPlace         bool // Dst is Src
	Scaled          bool
	Custom          bool // the caller's function takes the place of an operator
	Listed          bool // a buffer came in pieces
	// Uneven says that this rank, or another, cannot know Widest and Reach until it has
	// seen its peers' calls. Until then they are guesses.
	Uneven bool
}

// NewFlow returns the Flow of one rank in a group of that size.
func NewFlow(rank, size int) Flow {
	return Flow{Rank: rank, Size: size, Parts: buffer.Apart[int](size + 1), Places: buffer.Apart[int](size + 1), Starts: make([]int, size)}
}

// Release lets go of the caller's buffers.
func (f *Flow) Release() {
	f.Dst.Set(nil)
	f.Src.Set(nil)
	if f.Listed {
		f.lists.reset()
	}
}

// Operator returns the operator as the kernels take it.
func (f *Flow) Operator() kernel.Op { return kernel.Op(f.Op) }

// ToDst converts a length or offset in Src to one in Dst, whose elements may be of another
// size.
func (f *Flow) ToDst(n int) int {
	if f.Scaled {
		return n >> f.Type.Shift << f.Into.Shift
	}
	return n
}

// Part returns the offset and length of a rank's part of a Src that is Dealt.
func (f *Flow) Part(rank int) (off, n int) { return f.Parts[rank], f.Parts[rank+1] - f.Parts[rank] }

// Route says that n bytes of a source's Src, starting at from, belong in Dst at to.
func (f *Flow) Route(source int) (from, to, n int) {
	n = f.Dst.Len()
	if f.Gathered {
		to, n = f.Places[source], f.Places[source+1]-f.Places[source]
	}
	if f.Kind == layout.AllToAllV {
		from = f.Starts[source]
	} else if f.Dealt {
		from = f.Parts[f.Rank]
	}
	return from, to, n
}

// LearnWhole completes the Flow of a Gather or a Scatter from its root's count.
func (f *Flow) LearnWhole(count int) { f.Widest = shard(f.Parts, count, f.Type.Elem.Size()) }

// shard sets the bounds of each rank's [Shard] of n units of that size, and returns the
// widest.
func shard(bounds []int, n, unit int) (widest int) {
	size := len(bounds) - 1
	each, extra := n/size, n%size
	for r := range bounds {
		bounds[r] = (r*each + min(r, extra)) * unit
	}
	return bounds[1]
}
