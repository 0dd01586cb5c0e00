package mpi

import (
	"context"
	"fmt"
	"slices"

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
	return b.collective(ctx, multihost.Of(c, b.Rank(), b.Size()), header{}, func(k *call) error {
		switch c.Kind {
		case tensor.AllReduce, tensor.Reduce:
			return k.reduce(c)
		case tensor.ReduceScatter:
			return k.reduceScatter(c, c.Dst.Data, multihost.Parts(c.Src, c.RecvCounts, k.Size()))
		case tensor.Broadcast:
			return k.broadcast(c.Dst.Data, c.Root)
		case tensor.AllGather:
			return k.allGather(multihost.Parts(c.Dst, c.RecvCounts, k.Size()), c.Src.Data)
		case tensor.Gather:
			return k.allToAll(k.star(c.Dst, c.Src, c.RecvCounts, c.Root))
		case tensor.Scatter:
			srcs, dsts, widest := k.star(c.Src, c.Dst, c.SendCounts, c.Root)
			return k.allToAll(dsts, srcs, widest)
		case tensor.AllToAll:
			return k.checkedAllToAll(c)
		}
		return nil // The opening was a barrier.
	})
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
	for piece := range slices.Chunk(buf, window) {
		var src []byte
		dst := piece
		if k.Rank() == root {
			src, dst = piece, nil
		}
		err := k.transfer(0, len(piece), func(t *libmpi.Transfer) error {
			copy(t.Recv, src)
			return t.Broadcast(k.comm, root)
		}, func(got []byte) { copy(dst, got) })
		if err != nil {
			return err
		}
	}
	return nil
}

// allGather sets parts[r] to rank r's src.
func (k *call) allGather(parts [][]byte, src []byte) error {
	for i := range multihost.Rounds(multihost.Widest(parts), k.step()) {
		dsts := k.pieces(parts, i)
		lengths, total := measure(dsts)
		err := k.transfer(0, total, func(t *libmpi.Transfer) error {
			copy(cut(t.Recv, lengths)[k.Rank()], multihost.Piece(src, i, k.step()))
			return t.AllGatherV(k.comm, lengths)
		}, func(got []byte) { copyEach(dsts, cut(got, lengths)) })
		if err != nil {
			return err
		}
	}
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
	return k.exchange(dsts, srcs, widest, copyEach)
}

// exchange sends srcs[r] to rank r, in rounds. In each it calls use with a piece of every one
// of dsts, and as many bytes from that rank. This rank's own piece is lent as it is.
func (k *call) exchange(dsts, srcs [][]byte, widest int, use func(dsts, got [][]byte)) error {
	me := k.Rank()
	for i := range multihost.Rounds(widest, k.step()) {
		to, from := k.pieces(dsts, i), k.pieces(srcs, i)
		recvLengths, coming := measure(to)
		sendLengths, going := measure(from)
		recvLengths[me], sendLengths[me] = 0, 0
		err := k.transfer(going-len(from[me]), coming-len(to[me]), func(t *libmpi.Transfer) error {
			copyEach(cut(t.Send, sendLengths), from)
			return t.AllToAllV(k.comm, recvLengths, sendLengths)
		}, func(data []byte) {
			got := cut(data, recvLengths)
			got[me] = from[me]
			use(to, got)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
