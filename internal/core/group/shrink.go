package group

import (
	"context"
	"slices"

	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/layout"
)

// Shrink breaks g and the groups split from it, and returns a new group of the
// members that are not gone.
//
// Each member flags its arrival. When every member is flagged or gone, the
// lowest one left makes a block for the flagged ones and publishes it with one
// compare-and-swap. If it dies first, the next lowest takes over; whichever swap
// wins, all read the same successor. Steps play no part, so it does not matter
// where each member was when the group broke.
func (g *Group) Shrink(ctx context.Context) (*Group, error) {
	if !g.shrinking.CompareAndSwap(false, true) {
		return nil, fault.Invalid(g.Rank, "the Comm has been shrunk already, or another goroutine is shrinking it")
	}
	next, err := g.shrink(ctx)
	// A peer that saw g closed before this member moved has counted it out.
	if g.Closed() {
		if next != nil {
			next.Close()
		}
		return nil, fault.Closed()
	}
	if err != nil {
		g.Me.Shrink.Store(0)
		g.shrinking.Store(false)
	}
	return next, err
}

func (g *Group) shrink(ctx context.Context) (*Group, error) {
	g.revoke()
	timer := NewTimer(ctx, g.Timeouts().Collectives)
	ready := func() bool { return g.Group.Successor.Load() != 0 || g.Closed() || g.mayPropose() }
	for {
		g.Probe()
		absent := g.arrive()
		failpoint.Hit(ctx, failpoint.InShrink)
		timer.Note(len(absent))
		switch expired := timer.Expired(); {
		case g.Closed():
			return nil, fault.Closed()
		case g.Group.Successor.Load() != 0:
			return g.move()
		case g.mayPropose():
			if err := g.propose(); err != nil {
				return nil, err
			}
		case expired != nil:
			if len(absent) == 0 {
				absent = g.survivors()[:1] // It has yet to publish.
			}
			return nil, g.late(expired, absent, &timer)
		default:
			g.Sleep(ctx, &g.Group.Bell, timer.Nap(), ready)
		}
	}
}

// arrive flags this member's arrival, once its failed calls have stopped writing to
// anyone's buffers, on any rank. It returns the members that are being waited for.
func (g *Group) arrive() (absent []int) {
	var busy []int
	if g.Me.Shrink.Load() == 0 {
		busy = g.family.busy(g.handle)
		if busy == nil {
			g.Me.Shrink.Store(layout.Shrinking)
			g.Group.Bell.Ring(g.Job.Scope())
		}
	}
	return g.Where(func(member int) bool {
		return slices.Contains(busy, g.Origins[member]) || member != g.Rank && g.holdsUpShrink(member)
	})
}

// holdsUpShrink reports whether a member has neither arrived nor gone. One that has
// closed g but is still busy holds up the others' arrival instead.
func (g *Group) holdsUpShrink(member int) bool {
	return !g.Gone(member) && g.Members[member].Shrink.Load() == 0
}

func (g *Group) survivors() []int { return g.Where(func(member int) bool { return !g.Gone(member) }) }

func (g *Group) mayPropose() bool {
	for member := range g.Size {
		if member < g.Rank && !g.Gone(member) || g.holdsUpShrink(member) {
			return false
		}
	}
	return true
}

func (g *Group) propose() error {
	h, err := g.Job.NewGroup(g.OriginsOf(g.survivors()))
	if err != nil {
		return err
	}
	if !g.Group.Successor.CompareAndSwap(0, uint64(h)) {
		g.Job.FreeGroup(h)
	}
	g.Group.Bell.Ring(g.Job.Scope())
	return nil
}

// move opens the successor.
func (g *Group) move() (*Group, error) {
	if !g.Me.Claimed.CompareAndSwap(0, 1) {
		return nil, fault.Closed() // A peer has given up its place, so the block may be gone.
	}
	next, err := open(g.Job, layout.Handle(g.Group.Successor.Load()), g.Timeouts(), g.family, g.unrevoked(g.ancestors))
	if err != nil {
		g.Me.Claimed.Store(0)
		return nil, err
	}
	g.Me.Shrink.Store(layout.Moved)
	// A member that gave up and closed g just as it was chosen will never come.
	for member, origin := range g.Origins {
		old := &g.Members[member]
		if old.Closed.Load() != 0 && old.Shrink.Load() != layout.Moved {
			if i := slices.Index(next.Origins, origin); i >= 0 {
				next.Members[i].Closed.Store(layout.Left)
				if old.Claimed.CompareAndSwap(0, 1) {
					next.countOut(i)
				}
			}
		}
	}
	return next, nil
}

// declineSuccessor closes this member's place in a successor that it was chosen
// for but never opened. If the successor comes later than this, move does it.
func (g *Group) declineSuccessor() {
	if g.Group.Successor.Load() != 0 && g.Me.Shrink.Load() != layout.Moved {
		if next, err := g.move(); err == nil {
			next.Close()
		}
	}
}
