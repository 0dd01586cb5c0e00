package mpi

import (
	"slices"
	"unsafe"

	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/kernel"
	"github.com/huddle/huddle/internal/multihost"
)

// MPI's own operators will not do. They have no 16-bit floats, leave NaN in a minimum
// unspecified, may give ranks different bits, and in Open MPI's vector code saturate
// small integers. So each element's operands are brought to one rank, whose kernels
// reduce them in rank order. That sends no more bytes than a ring would.

// smallBytes is the most that a rank gathers in order to do a whole allreduce itself,
// which saves a round.
const smallBytes = 32 << 10

// fold sets dst to the reduction of srcs, which are as long as it is.
func fold(c tensor.Call, dst []byte, srcs [][]byte) {
	ptrs := make([]unsafe.Pointer, len(srcs))
	for r, src := range srcs {
		ptrs[r] = buffer.Pointer(src)
	}
	t := kernel.Type(c.Src.DType)
	kernel.Reduce(t, kernel.Op(c.Op), []unsafe.Pointer{buffer.Pointer(dst)}, ptrs, len(dst)/t.Size())
}

// reduceScatter sets dst to the reduction of every rank's srcs[k.Rank()].
func (k *call) reduceScatter(c tensor.Call, dst []byte, srcs [][]byte) error {
	dsts := slices.Repeat([][]byte{dst}, k.Size())
	return k.exchange(dsts, srcs, multihost.Widest(srcs), func(dsts, got [][]byte) { fold(c, dsts[0], got) })
}

// reduce does an AllReduce or a Reduce, as a reduce-scatter and a gather.
func (k *call) reduce(c tensor.Call) error {
	me, size, n := k.Rank(), k.Size(), len(c.Src.Data)
	if c.Kind == tensor.AllReduce && n > 0 && n <= min(smallBytes, window)/size {
		all := make([]byte, n*size)
		if err := k.gatherEqual(all, c.Src.Data); err != nil {
			return err
		}
		fold(c, c.Dst.Data, slices.Collect(slices.Chunk(all, n)))
		return nil
	}

	srcs, dsts := multihost.Parts(c.Src, nil, size), make([][]byte, size)
	var spare []byte // for a piece of the result, on a rank without a Dst
	if c.Kind == tensor.AllReduce || me == c.Root {
		dsts = multihost.Parts(c.Dst, nil, size)
	} else {
		spare = make([]byte, min(len(srcs[me]), k.step()))
	}
	for i := range multihost.Rounds(multihost.Widest(srcs), k.step()) {
		from, to := k.pieces(srcs, i), k.pieces(dsts, i)
		share := to[me]
		if spare != nil {
			share = spare[:len(from[me])]
		}
		err := k.reduceScatter(c, share, from)
		if err == nil && c.Kind == tensor.AllReduce {
			err = k.allGather(to, share)
		} else if err == nil {
			toRoot := make([][]byte, size)
			toRoot[c.Root] = share
			err = k.allToAll(to, toRoot, k.step())
		}
		if err != nil {
			return err
		}
	}
	return nil
}
