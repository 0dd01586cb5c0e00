package tier

import (
	"context"
	"errors"
	"strconv"

	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/multihost"
)

// call runs body as the next collective, once all ranks have agreed on it.
func (b *backend) call(ctx context.Context, claim multihost.Claim, body func() error) error {
	if b.life.Err() != nil {
		return multihost.Error(claim.Op, b.firstFault())
	}
	b.mu.Lock()
	busy := b.op != ""
	if !busy {
		b.op = claim.Op
	}
	b.mu.Unlock()
	if busy {
		return multihost.Error(claim.Op, multihost.Busy(b.rank))
	}
	defer b.finishCall()

	agreed, err := b.open(ctx, claim)
	switch {
	case err != nil:
		return err
	case agreed:
		return body()
	}
	return claim.Explain(b.size, func(dst, src []byte) error {
		return b.do(ctx, b.net, tensor.Call{Kind: tensor.AllGather, Dst: tensor.Of(dst), Src: tensor.Of(src)})
	})
}

func (b *backend) finishCall() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.op = ""
	b.finished++
	b.changed.Broadcast()
}

var errHostDisagrees = errors.New("the ranks of this host do not agree on a valid call")

// open is a barrier in two tiers that gives every rank the same verdict on the
// claims. Backends compare labels, so it needs only barriers labelled with the
// digest: one within each host, and one among the hosts' first ranks, which then
// pass the outcome on.
func (b *backend) open(ctx context.Context, claim multihost.Claim) (agreed bool, err error) {
	barrier := tensor.Call{Kind: tensor.Barrier, Label: strconv.FormatUint(claim.Digest(), 16), Invalid: claim.Invalid}
	if err = b.try(ctx, b.local, barrier); fault.Refused(err) {
		barrier.Invalid = errHostDisagrees
	} else if err != nil {
		return false, err
	}
	if len(b.members) == 1 {
		return err == nil, nil
	}
	verdict := []byte{0}
	if b.local.Rank() == 0 {
		if err = b.try(ctx, b.rail, barrier); err == nil {
			verdict[0] = 1
		} else if !fault.Refused(err) {
			return false, err
		}
	}
	if err := b.local.Do(ctx, tensor.Call{Kind: tensor.Broadcast, Dst: tensor.Of(verdict)}); err != nil {
		return false, b.fail(ctx, b.local, waitingAfar{err})
	}
	return verdict[0] == 1, nil
}

// try does c on l, and breaks the backend unless it succeeds or is refused.
func (b *backend) try(ctx context.Context, l *link, c tensor.Call) error {
	err := l.Do(ctx, c)
	if err == nil || fault.Refused(err) {
		return err
	}
	return b.fail(ctx, l, err)
}

// do does c on l, and breaks the backend unless it succeeds.
func (b *backend) do(ctx context.Context, l *link, c tensor.Call) error {
	if err := l.Do(ctx, c); err != nil {
		return b.fail(ctx, l, err)
	}
	return nil
}
