package mpi

import (
	"context"
	"slices"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/multihost"
	"github.com/huddle/huddle/mpi/internal/libmpi"
)

// A call is a collective in progress. MPI's behaviour is undefined if ranks make
// different calls, so each collective opens with the same one, an all-gather of
// headers, and goes on only if those agree.
type call struct {
	*backend
	ctx     context.Context
	headers []header // by rank
}

type header struct {
	digest  uint64
	culprit int64

	widest     int64 // of an all-to-all: the most bytes that the rank sends to another
	color, key int64 // of a split
	group      int64 // of a split: the rank's id for its new group
}

// collective runs body as the next collective, once all ranks have agreed on it.
func (b *backend) collective(ctx context.Context, claim multihost.Claim, h header, body func(*call) error) error {
	if f := b.enter(true); f != nil {
		return multihost.Error(claim.Op, f)
	}
	e, k := b.endpoint, &call{backend: b, ctx: ctx}
	defer e.calls.Done()
	err := fault.Expiry(ctx)
	if err == nil {
		err = k.open(claim, h)
	}
	if err == nil {
		err = body(k)
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	b.busy = false
	if err == nil || fault.Refused(err) {
		b.finished++
		return err
	}
	return b.giveUp(ctx, claim.Op, err)
}

// open returns a refusal unless all ranks make the same valid claim.
func (k *call) open(claim multihost.Claim, mine header) error {
	if mine.digest = claim.Digest(); claim.Culprit {
		mine.culprit = 1
	}
	k.headers = make([]header, k.Size())
	if err := k.gatherEqual(buffer.Bytes(k.headers), buffer.Bytes([]header{mine})); err != nil {
		return err
	}
	if !slices.ContainsFunc(k.headers, func(h header) bool { return h.digest != mine.digest || h.culprit != 0 }) {
		return nil
	}
	return claim.Explain(k.Size(), k.gatherEqual)
}

// gatherEqual fills dst with every rank's src, in one transfer.
func (k *call) gatherEqual(dst, src []byte) error {
	return k.transfer(len(src), len(dst), func(t *libmpi.Transfer) error {
		copy(t.Send, src)
		return t.AllGather(k.comm)
	}, func(got []byte) { copy(dst, got) })
}

// transfer is the endpoint's, for one round of this collective.
func (k *call) transfer(send, recv int, start func(*libmpi.Transfer) error, use func(got []byte)) error {
	return k.endpoint.transfer(k.ctx, send, recv, k.doomed, start, use)
}

// doomed is the condition that ends a wait for a collective that cannot finish. A
// rank that has left after finishing this one does not matter.
func (k *call) doomed() (bool, error) {
	if k.closed || k.finished >= k.sound {
		return false, k.unusable()
	}
	var gone []int
	for r, finished := range k.left {
		if finished <= k.finished {
			gone = append(gone, r)
		}
	}
	if gone == nil {
		return false, nil
	}
	slices.Sort(gone)
	return false, fault.Lost(gone...)
}
