package tier

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/launchenv"
	"github.com/huddle/huddle/internal/multihost"
)

// attach makes l one of the links that are aborted and closed together.
func (b *backend) attach(backend tensor.Backend, members []int) *link {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.broken != nil {
		backend.Abort(errors.New(b.broken.Text))
	}
	l := &link{backend, members}
	b.links = append(b.links, l)
	return l
}

// breakWith breaks the backend, unless it is broken or closed. own is for this rank's
// calls. peers is for the others', or nil if another rank has told them.
func (b *backend) breakWith(own, peers *fault.Fault) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.broken != nil || b.closed {
		return
	}
	// What the links report from here on is the echo of this, and no peer's fault.
	launchenv.NoteError(b.rank, own)
	launchenv.NoteAbort()
	if b.broken = own; peers != nil && b.alarm != nil {
		b.raise(peers)
	}
	for _, l := range b.links {
		l.Abort(errors.New(own.Text))
	}
	b.end()
	b.changed.Broadcast()
}

// firstFault says why a broken or closed backend no longer works.
func (b *backend) firstFault() *fault.Fault {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return fault.Closed()
	}
	return b.broken
}

// fail breaks the backend because a call on l has failed, and returns the error of
// the collective in progress.
func (b *backend) fail(ctx context.Context, l *link, err error) error {
	b.breakFor(ctx, l, err)
	return b.failure(ctx)
}

// giveUp is fail for an error that comes from no link.
func (b *backend) giveUp(ctx context.Context, doing string, err error) error {
	b.breakOwn(fault.New(err, []int{b.rank}, "%s: %v", doing, multihost.Reason(err)))
	return b.failure(ctx)
}

// failSplit is fail for an error in making a new group. If that blames a peer, it does
// so in the new group's numbering, and a Close of this group shows there as an abort.
// But the peer has also broken or left this group, or is about to, so a barrier on the
// network tells who it was and what it did.
func (b *backend) failSplit(ctx context.Context, err error) error {
	peer := errors.Is(err, collective.ErrAborted) || errors.Is(err, collective.ErrPeerLost)
	if peer && b.life.Err() == nil && fault.Expiry(ctx) == nil {
		short, cancel := context.WithTimeout(ctx, noticeDelay)
		defer cancel()
		why := b.net.Do(short, tensor.Call{Kind: tensor.Barrier})
		if why != nil && !fault.Refused(why) && fault.Expiry(short) == nil {
			return b.fail(ctx, b.net, why)
		}
	}
	return b.giveUp(ctx, "making the new group, whose own rank numbers follow", err)
}

func (b *backend) failure(ctx context.Context) error {
	return multihost.Error(b.op, multihost.AlsoExpired(ctx, b.firstFault()))
}

// breakOwn breaks the backend for a reason that to the peers is this rank's abort.
func (b *backend) breakOwn(f *fault.Fault) { b.breakWith(f, fault.Aborted(b.rank, f.Text)) }

// breakFor breaks the backend with l's error, put into the global numbering.
func (b *backend) breakFor(ctx context.Context, l *link, err error) {
	blamed, aborted := l.blamed(err), errors.Is(err, collective.ErrAborted)
	if aborted && b.heed(ctx, l) {
		return
	}
	for _, expired := range []error{context.DeadlineExceeded, context.Canceled} {
		if errors.Is(err, expired) && (fault.Expiry(ctx) != nil || !aborted) {
			b.breakOwn(b.lateness(ctx, l, err, expired, blamed))
			return
		}
	}
	if !aborted && errors.Is(err, collective.ErrPeerLost) && blamed != nil {
		f := fault.Lost(blamed...)
		b.breakWith(f, f)
		return
	}
	f := fault.New(err, blamed, "%v", multihost.Reason(err))
	if l.members != nil {
		f.Text = fmt.Sprintf("among ranks %v, numbered from 0 in what follows: %s", l.members, f.Text)
	}
	if errors.Is(err, collective.ErrInvalid) || errors.Is(err, collective.ErrMismatch) {
		// Those kinds would promise a backend that still works.
		f.Kinds[0] = collective.ErrAborted
	}
	if errors.Is(err, collective.ErrPeerLost) {
		b.breakWith(f, f)
		return
	}
	b.breakOwn(f)
}

// blamed returns the ranks that l's error names, in the global numbering.
func (l *link) blamed(err error) (ranks []int) {
	if e, ok := errors.AsType[*collective.Error](err); ok {
		for _, r := range e.Ranks {
			if l.members == nil {
				ranks = append(ranks, r)
			} else if r >= 0 && r < len(l.members) {
				ranks = append(ranks, l.members[r])
			}
		}
	}
	slices.Sort(ranks)
	return ranks
}

// waitingAfar marks the error of a wait for a rank of this host that was itself
// waiting for the other hosts.
type waitingAfar struct{ error }

func (w waitingAfar) Unwrap() error { return w.error }

// lateness returns the fault of a call on l that ran out of time. A rank of another
// host may be absent because it waits for its neighbours, so they are all suspects.
func (b *backend) lateness(ctx context.Context, l *link, err, expired error, absent []int) *fault.Fault {
	_, afar := errors.AsType[waitingAfar](err)
	switch {
	case slices.Contains(absent, b.rank):
		return fault.Cancelled(ctx, expired, []int{b.rank}, "this rank gave up")
	case absent != nil && !afar && l != b.rail:
		return fault.Cancelled(ctx, expired, absent, fault.Have(absent)+" not arrived")
	case l.members == nil:
		return fault.Cancelled(ctx, expired, nil, "not all ranks have arrived")
	}
	var suspects []int
	for r, h := range b.host {
		if h != b.host[b.rank] && (afar || absent == nil || slices.Contains(absent, l.members[h])) {
			suspects = append(suspects, r)
		}
	}
	return fault.Cancelled(ctx, expired, suspects, "still waiting for other hosts, with "+fault.Names(suspects))
}
