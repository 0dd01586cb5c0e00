package group

import (
	"context"
	"time"

	"github.com/huddle/huddle/futex"
	"github.com/huddle/huddle/internal/core/failpoint"
)

// awaitAsleep is the slow path of Await.
func (g *Group) awaitAsleep(ctx context.Context) error {
	g.setAsleep(true)
	defer g.setAsleep(false)
	timer := NewTimer(ctx, g.Timeouts().Collectives)
	for {
		g.Probe()
		absent := g.absent()
		timer.Note(g.activity(absent))
		// Look for trouble first and at the stamps last. A peer that finished
		// this step and then left or aborted has caused no trouble for it.
		disturbed, lost, expired := g.Disturbed(), g.Lost(), timer.Expired()
		switch {
		case g.arrived():
			return nil
		case expired != nil:
			return g.Expire(ctx, g.late(expired, absent, &timer))
		case disturbed:
			return g.Check(ctx)
		case len(lost) > 0:
			return g.Break(g.Loss(lost...))
		}
		failpoint.Hit(ctx, failpoint.Asleep)
		ready := func() bool { return g.arrived() || g.Disturbed() || g.anyGone() }
		if g.Sleep(ctx, &g.Group.Bell, timer.Nap(), ready) {
			g.Sleeps++
		}
		if g.arrived() {
			return nil
		}
	}
}

// Sleep sleeps once on one of the job's bells, as [futex.Waiter.Sleep] does.
func (g *Group) Sleep(ctx context.Context, b *futex.Bell, timeout time.Duration, ready func() bool) bool {
	w := futex.Waiter{Scope: g.Job.Scope()}
	return w.Sleep(ctx, b, timeout, ready)
}

func (g *Group) setAsleep(asleep bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.asleep = asleep
}

// IfAsleep calls f, and reports true, if this member's collective is in the slow path of
// Await. It stays there meanwhile, so f may read its state from any goroutine.
func (g *Group) IfAsleep(f func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.asleep {
		f()
	}
	return g.asleep
}

// activity returns a number that changes when one of the absent members arrives or
// gets through a stride.
func (g *Group) activity(absent []int) int {
	strides := 0
	for _, member := range absent {
		strides += int(g.Members[member].Strides.Load())
	}
	return strides*(g.Size+1) + len(absent)
}

func (g *Group) absent() []int {
	return g.Where(func(member int) bool { return !g.HasPosted(member) })
}
