package group

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/bitmap"
)

// Broken is the first error of a broken group, as this member reports it.
type Broken struct{ *fault.Fault }

// Unwrap returns the fault.
func (b *Broken) Unwrap() error { return b.Fault }

// Disturbed reports whether the group is closed or broken.
func (g *Group) Disturbed() bool {
	if n := g.Job.Header.Revocations.Load(); n != g.revocations.Load() {
		g.readRevocations(n)
	}
	return g.Group.Broken.Load() != 0 || g.Closed()
}

// Err returns the error for any call on a closed or broken group, or nil.
func (g *Group) Err(ctx context.Context) error {
	switch {
	case !g.Disturbed():
		return nil
	case g.Closed():
		return fault.Closed()
	}
	return g.breakWith(ctx, nil)
}

// Check returns nil if a collective may go on. Otherwise the group is broken by
// the time it returns.
func (g *Group) Check(ctx context.Context) error {
	if !g.Disturbed() && ctx.Err() == nil {
		return nil
	}
	if g.Closed() {
		_ = g.Break(fault.Lost(g.Rank)) // That is the peers' error; ours is below.
		return fault.Closed()
	}
	if expired := fault.Expiry(ctx); expired != nil {
		return g.Expire(ctx, fault.Cancelled(ctx, expired, []int{g.Rank}, "this rank gave up"))
	}
	return g.breakWith(ctx, nil)
}

// Expire breaks the group because ctx or the timeout has ended a call.
func (g *Group) Expire(ctx context.Context, f *fault.Fault) error {
	late := errors.Is(f, context.DeadlineExceeded) && !slices.Contains(f.Ranks, g.Rank)
	return g.breakWith(ctx, &reason{own: f, peers: fault.Aborted(g.Rank, f.Text), late: late})
}

// Abort breaks the group on the caller's behalf.
func (g *Group) Abort(cause error) error { return g.Break(fault.Abort(g.Rank, cause)) }

// Fail breaks the group because this member cannot go on, for a reason of its own.
func (g *Group) Fail(err error) error {
	own := fault.New(err, []int{g.Rank}, "%v", err)
	return g.breakWith(context.Background(), &reason{own: own, peers: fault.Aborted(g.Rank, own.Text)})
}

// Break breaks the group with a fault that is the same for every member. Like
// the methods above it returns the group's first error, which may be another.
func (g *Group) Break(f *fault.Fault) error {
	return g.breakWith(context.Background(), &reason{own: f, peers: f})
}

// A reason is why this member breaks the group, as it and its peers will report it.
type reason struct {
	own, peers *fault.Fault
	late       bool // own names the ranks that missed a deadline
}

// breakWith is firstError, except that a member that has closed the group gets ErrClosed: its
// peers may by now have broken the group because it left.
func (g *Group) breakWith(ctx context.Context, r *reason) error {
	if first := g.firstError(ctx, r); !g.Closed() {
		return first
	}
	return fault.Closed()
}

// firstError breaks the group with r, unless it is already broken, and returns what
// this member reports from then on. r may be nil if the group is known to be broken.
func (g *Group) firstError(ctx context.Context, r *reason) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if first := g.first.Load(); first != nil {
		return first
	}
	var f *fault.Fault
	if r != nil && g.publish(r.peers) {
		f = r.own
	} else {
		f = g.readCause()
		// When a peer broke the group and our own wait has expired too, both are
		// true. Ranks that share a deadline all want to know who was absent.
		if r != nil && r.late && !errors.Is(f, fault.ErrPeerLost) {
			f = r.own.Also(fault.ErrAborted)
		} else if expired := fault.Expiry(ctx); expired != nil {
			f = f.Also(expired)
		}
	}
	first := &Broken{f}
	g.first.Store(first)
	g.signalEnd()
	return first
}

// publish makes f the group's cause, if it has none. Each member has a record of
// its own, so one that dies while writing harms nobody.
func (g *Group) publish(f *fault.Fault) bool {
	if g.Group.Broken.Load() != 0 {
		return false
	}
	c := &g.Me.Cause
	// An abort whose cause is a loss in some other group is still only an abort.
	c.Lost = errors.Is(f.Kinds[0], fault.ErrPeerLost)
	c.Aborted = errors.Is(f, fault.ErrAborted)
	c.Len = uint16(copy(c.Text[:], f.Text))
	copy(c.Ranks[:], bitmap.Of(f.Ranks))
	if !g.Group.Broken.CompareAndSwap(0, uint32(g.Rank)+1) {
		return false
	}
	g.ringAll()
	return true
}

func (g *Group) readCause() *fault.Fault {
	by := g.Group.Broken.Load() - 1
	if by >= uint32(g.Size) {
		return fault.New(fault.ErrAborted, nil, "%v", fault.Damaged("no member broke the group"))
	}
	f := DecodeCause(&g.Members[by].Cause, g.Size)
	f.Origins = g.OriginsOf(f.Ranks)
	return f
}

// DecodeCause returns the fault that a member of a group of that size published.
func DecodeCause(c *layout.Cause, size int) *fault.Fault {
	f := &fault.Fault{Text: strings.ToValidUTF8(string(c.Text[:min(int(c.Len), len(c.Text))]), "")}
	f.Ranks = slices.DeleteFunc(bitmap.Numbers(c.Ranks[:]), func(member int) bool { return member >= size })
	if c.Lost {
		f = f.Also(fault.ErrPeerLost)
	}
	if c.Aborted || !c.Lost {
		f = f.Also(fault.ErrAborted)
	}
	return f
}
