package tier

import (
	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/kernel"
)

// railBytes is what one rail carries in one chunk. Tests lower it.
var railBytes = 1 << 20

// chunk returns the number of elements in a chunk.
func (b *backend) chunk(d tensor.DType) int { return min(b.rails, 8) * railBytes / d.Size() }

// A stage does one third of the work on chunk i.
type stage func(i int, s *scratch) error

// pipeline takes n chunks up to the rails, across the network and down to the ranks.
// While one chunk crosses, the previous one goes down and the next comes up. A stage
// that fails has broken the backend, which ends any other that is waiting.
func (b *backend) pipeline(n int, up, across, down stage) error {
	run := func(f stage, i int) error {
		if i < 0 || i >= n {
			return nil
		}
		return f(i, &b.scratch[i%2])
	}
	if b.rail == nil {
		across = func(int, *scratch) error { return nil }
	}
	err := run(up, 0)
	if n == 1 && err == nil {
		err = run(across, 0)
	}
	for i := 0; n > 1 && i < n && err == nil; i++ {
		crossed := make(chan error, 1)
		go func() { crossed <- run(across, i) }()
		if err = run(down, i-1); err == nil {
			err = run(up, i+1)
		}
		if netErr := <-crossed; err == nil {
			err = netErr
		}
	}
	if err != nil {
		return err
	}
	return run(down, n-1)
}

// scratch is the memory of one chunk on its way through the pipeline.
type scratch struct {
	whole  room // the chunk, when it must be packed or widened
	share  room // this rail's share of a reduction
	result room // that share, rounded to a 16-bit type

	packing *packing // of whole
}

// A room is memory that is kept from call to call.
type room []byte

// take makes r n bytes long, and returns it. What it held may be lost.
func (r *room) take(n int) []byte {
	if cap(*r) < n {
		*r = buffer.Aligned(n)
	}
	*r = (*r)[:n]
	return *r
}

func view(d tensor.DType, data []byte) tensor.Tensor { return tensor.Tensor{DType: d, Data: data} }

// shares divides a chunk among the rails. It returns the counts for this host's
// ranks, and this rank's share.
func (b *backend) shares(chunk tensor.Tensor) (counts []int, mine []byte) {
	counts = make([]int, b.local.Size())
	for rail := range b.rails {
		lo, hi := collective.Shard(chunk.Len(), rail, b.rails)
		if counts[rail] = hi - lo; rail == b.local.Rank() {
			mine = chunk.Data[lo*chunk.DType.Size() : hi*chunk.DType.Size()]
		}
	}
	return counts, mine
}

// An arithmetic is how both tiers reduce, so that the result is as if one had: a
// mean travels as a sum, and 16-bit floats that would be rounded travel as float32.
type arithmetic struct {
	given, wide tensor.DType
	op          tensor.Op
	divisor     int
}

func (b *backend) arithmetic(c tensor.Call) arithmetic {
	a := arithmetic{given: c.Src.DType, wide: c.Src.DType, op: c.Op, divisor: 1}
	if a.op == collective.Mean {
		a.op, a.divisor = collective.Sum, b.size
	}
	if (a.given == tensor.Float16 || a.given == tensor.BFloat16) && (a.op == collective.Sum || a.op == collective.Product) {
		a.wide = tensor.Float32
	}
	return a
}

// widen copies src to dst in the wide type.
func (a arithmetic) widen(dst, src []byte) {
	kernel.Convert(kernel.Type(a.wide), buffer.Pointer(dst), kernel.Type(a.given), buffer.Pointer(src), len(src)/a.given.Size())
}

// finish turns a reduction over all ranks into the result: in place if the types
// are the same, and otherwise in r.
func (a arithmetic) finish(r *room, total []byte) []byte {
	n, p := len(total)/a.wide.Size(), buffer.Pointer(total)
	if a.divisor > 1 {
		kernel.Divide(kernel.Type(a.wide), p, p, n, a.divisor)
	}
	if a.wide == a.given {
		return total
	}
	result := r.take(n * a.given.Size())
	kernel.Convert(kernel.Type(a.given), buffer.Pointer(result), kernel.Type(a.wide), p, n)
	return result
}
