// Package op is a collective as plain data: what the caller asks for ([Call]), what
// that means for one rank once it has been checked ([Flow]), and how to tell people
// that the ranks' calls differ. It moves nothing and waits for nobody.
package op

import (
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/kernel"
)

// A Call is one rank's part in a collective, with its element type erased. The kinds
// mean what the functions of package collective with their names do. A field that the
// Kind does not use is ignored, as is a buffer that only the root uses on other ranks.
//
// The lists and Combine may lie on the caller's stack, unknown to the compiler. So they
// must never be stored in the heap, or handed to package fmt.
type Call struct {
	Kind layout.Kind
	Op   kernel.Op
	// Each makes an AllGather, a ReduceScatter or a Broadcast apply to each of the
	// buffers' pieces, rather than to their concatenation.
	Each bool
	Type *Type // nil for a call without buffers
	Root int

	Dst, Src Buffer // a Broadcast has only a Dst

	// Counts divides the whole buffer of a V form among the ranks, in elements. In an
	// AllToAllV it divides Dst, and SendCounts divides Src.
	Counts, SendCounts []int

	// Combine, if not nil, takes the place of Op, except in a Scan or with Each.
	Combine Combiner

	// Into, if not nil, makes an AllReduce or a ReduceScatter a scaled sum of floats: Dst
	// has that type, and gets the sum times Scale. Op is Sum, and there are no Pieces.
	Into  *Type
	Scale float64

	// Ranks must agree on these, which have no other effect.
	Label Label
	Shape []int

	// Invalid, if not nil, makes the call fail on every rank, for that reason.
	Invalid error
}

// Uses reports which buffers a rank has in a call of that kind.
func Uses(k layout.Kind, isRoot bool) (dst, src bool) {
	if isRoot || !k.Rooted() {
		return true, k != layout.Broadcast
	}
	fromRoot := k == layout.Broadcast || k.Scatters()
	return fromRoot, !fromRoot
}

// WithCounts returns the V form of a kind, or 0 if it has none.
func WithCounts(k layout.Kind) layout.Kind {
	switch k {
	case layout.ReduceScatter, layout.AllGather, layout.Gather, layout.Scatter, layout.AllToAll:
		return k + 1
	}
	return 0
}

// A Buffer is a caller's slice, or a list of slices laid end to end.
type Buffer struct {
	Data   []byte
	Len    int // in elements, which may have no size
	Pieces buffer.Slices
}

// Slice returns the Buffer of s.
func Slice[T any](s []T) Buffer { return Buffer{Data: buffer.Bytes(s), Len: len(s)} }

// List returns the Buffer of pieces, which may be bytes that hold elements of another
// type.
func List[T any](pieces [][]T) Buffer { return Buffer{Pieces: buffer.SlicesOf(pieces)} }

// A Combiner is a caller's own operator. It sets each element of acc to its combination
// with the same element of next.
type Combiner interface{ Combine(acc, next []byte) }

// Func is the Combiner of a typed function.
type Func[T any] func(acc, next []T)

// Combine calls f.
func (f Func[T]) Combine(acc, next []byte) { f(buffer.As[T](acc), buffer.As[T](next)) }

// Shard returns the bounds of one rank's part of n elements. The first n%size ranks
// get one more than the rest.
func Shard(n, rank, size int) (lo, hi int) {
	each, extra := n/size, n%size
	return rank*each + min(rank, extra), (rank+1)*each + min(rank+1, extra)
}
