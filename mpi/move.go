package mpi

import (
	"context"
	"fmt"

	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/region"
	"github.com/huddle/huddle/internal/multihost"
	"github.com/huddle/huddle/mpi/internal/libmpi"
)

// window is the most bytes that a rank sends or receives in one round. Tests lower it.
var window = libmpi.Window

func (b *backend) Do(ctx context.Context, c tensor.Call) error {
	defer region.HoldAll().Release()
	body, claim := collectives[c.Kind], multihost.Of(c, b.Rank(), b.Size())
	if body == nil && !claim.Culprit {
		c.Invalid = fmt.Errorf("this version of module mpi does not know %v; upgrade it", c.Kind)
		claim = multihost.Of(c, b.Rank(), b.Size())
	}
	return b.collective(ctx, claim, header{}, func(k *call) error { return body(k, c) })
}

// collectives holds what follows the opening, for each Kind that this module knows.
var collectives = map[tensor.Kind]func(*call, tensor.Call) error{
	tensor.Barrier:       func(*call, tensor.Call) error { return nil }, // The opening was one.
	tensor.AllReduce:     (*call).reduce,
	tensor.Reduce:        (*call).reduce,
	tensor.ReduceScatter: (*call).reduceScatter,
	tensor.AllToAll:      (*call).checkedAllToAll,
	tensor.Broadcast:     func(k *call, c tensor.Call) error { return k.broadcast(c.Dst.Data, c.Root) },
	tensor.AllGather: func(k *call, c tensor.Call) error {
		return k.allGather(multihost.Parts(c.Dst, c.RecvCounts, k.Size()), c.Src.Data)
	},
	tensor.Gather: func(k *call, c tensor.Call) error {
		dsts, srcs, widest := k.star(c.Dst, c.Src, c.RecvCounts, c.Root)
		return k.allToAll(dsts, srcs, widest)
	},
	tensor.Scatter: func(k *call, c tensor.Call) error {
		srcs, dsts, widest := k.star(c.Src, c.Dst, c.SendCounts, c.Root)
		return k.allToAll(dsts, srcs, widest)
	},
}

// step returns how many bytes of each rank's part fit in a round. It is a whole
// number of elements of any type.
func (k *call) step() int { return max(window/k.Size()&^15, 16) }

// pieces returns piece i of every part.
func (k *call) pieces(parts [][]byte, i int) [][]byte {
	pieces := make([][]byte, len(parts))
	for r, part := range parts {
		pieces[r] = multihost.Piece(part, i, k.step())
	}
	return pieces
}

// measure returns the pieces' lengths, and their sum.
func measure(pieces [][]byte) (lengths []int, total int) {
	lengths = make([]int, len(pieces))
	for r, p := range pieces {
		lengths[r] = len(p)
		total += len(p)
	}
	return lengths, total
}

// cut divides b into pieces of the given lengths.
func cut(b []byte, lengths []int) [][]byte {
	pieces := make([][]byte, len(lengths))
	for r, n := range lengths {
		pieces[r], b = b[:n], b[n:]
	}
	return pieces
}

func copyEach(dsts, srcs [][]byte) {
	for r := range dsts {
		copy(dsts[r], srcs[r])
	}
}

func (k *call) broadcast(buf []byte, root int) error {
	for i := range multihost.Rounds(len(buf), window) {
		piece := multihost.Piece(buf, i, window)
		t, err := libmpi.NewTransfer(0, len(piece), 0)
		if err != nil {
			return err
		}
		if k.Rank() == root {
			copy(t.Recv, piece)
		}
		if err := k.wait(t, t.Broadcast(k.comm, root)); err != nil {
			return err
		}
		if k.Rank() != root {
			copy(piece, t.Recv)
		}
		t.Free()
	}
	return nil
}

func (k *call) allGather(parts [][]byte, src []byte) error {
	for i := range multihost.Rounds(multihost.Widest(parts), k.step()) {
		if err := k.gatherRound(k.pieces(parts, i), multihost.Piece(src, i, k.step())); err != nil {
			return err
		}
	}
	return nil
}

// gatherRound sets dsts[r] to rank r's src.
func (k *call) gatherRound(dsts [][]byte, src []byte) error {
	lengths, total := measure(dsts)
	t, err := libmpi.NewTransfer(0, total, k.Size())
	if err != nil {
		return err
	}
	staged := cut(t.Recv, lengths)
	copy(staged[k.Rank()], src)
	if err := k.wait(t, t.AllGatherV(k.comm, lengths)); err != nil {
		return err
	}
	copyEach(dsts, staged)
	t.Free()
	return nil
}

// star describes a Gather or a Scatter as an all-to-all in which only the root has
// many parts, and every rank has one part for the root.
func (k *call) star(whole, part tensor.Tensor, counts []int, root int) (many, one [][]byte, widest int) {
	many, one = make([][]byte, k.Size()), make([][]byte, k.Size())
	if k.Rank() == root {
		many = multihost.Parts(whole, counts, k.Size())
	}
	one[root], widest = part.Data, len(part.Data)
	for _, n := range counts {
		widest = max(widest, n*part.DType.Size())
	}
	return many, one, widest
}

// checkedAllToAll first makes sure that each rank expects what the others send it.
func (k *call) checkedAllToAll(c tensor.Call) error {
	dsts, srcs := multihost.Parts(c.Dst, c.RecvCounts, k.Size()), multihost.Parts(c.Src, c.SendCounts, k.Size())
	widest := multihost.Widest(srcs)
	if c.SendCounts != nil {
		claim, coming := multihost.Of(c, k.Rank(), k.Size()), make([]int, k.Size())
		each := func(counts []int) [][]byte { return multihost.Parts(tensor.Of(counts), nil, k.Size()) }
		if err := k.allToAll(each(coming), each(c.SendCounts), len(buffer.Bytes(coming[:1]))); err != nil {
			return err
		}
		for r, n := range coming {
			if n != c.RecvCounts[r] && !claim.Culprit {
				claim.Culprit = true
				claim.Text += fmt.Sprintf(", expecting %d elements from rank %d, which sends %d", c.RecvCounts[r], r, n)
			}
		}
		if err := k.open(claim, header{widest: int64(widest)}); err != nil {
			return err
		}
		for _, h := range k.headers {
			widest = max(widest, int(h.widest))
		}
	}
	return k.allToAll(dsts, srcs, widest)
}

// allToAll sends srcs[r] to rank r, and receives dsts[r] from it. No part on any
// rank is longer than widest.
func (k *call) allToAll(dsts, srcs [][]byte, widest int) error {
	for i := range multihost.Rounds(widest, k.step()) {
		pieces := k.pieces(dsts, i)
		lengths, _ := measure(pieces)
		if err := k.exchange(lengths, k.pieces(srcs, i), func(got [][]byte) { copyEach(pieces, got) }); err != nil {
			return err
		}
	}
	return nil
}

// exchange sends srcs[r] to rank r, receives lengths[r] bytes from it, and lends
// what has come to use. This rank's own piece is lent as it is.
func (k *call) exchange(lengths []int, srcs [][]byte, use func(got [][]byte)) error {
	me, coming := k.Rank(), 0
	sendLengths, going := measure(srcs)
	going, sendLengths[me], lengths[me] = going-len(srcs[me]), 0, 0
	for _, n := range lengths {
		coming += n
	}
	t, err := libmpi.NewTransfer(going, coming, k.Size())
	if err != nil {
		return err
	}
	copyEach(cut(t.Send, sendLengths), srcs)
	if err := k.wait(t, t.AllToAllV(k.comm, lengths, sendLengths)); err != nil {
		return err
	}
	got := cut(t.Recv, lengths)
	got[me] = srcs[me]
	use(got)
	t.Free()
	return nil
}
