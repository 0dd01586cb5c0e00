package engine

import (
	"context"
	"time"

	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/op"
	"github.com/huddle/huddle/internal/queue"
)

// Start runs f in the background, in its place among c's collectives, on a Comm that is
// lent to it.
func (c *Comm) Start(ctx context.Context, f func(context.Context, *Comm) error) *queue.Work {
	lent := &Comm{member: c.member}
	return c.StartOn(ctx, &c.queue, &lent.queue, func(ctx context.Context) error { return f(ctx, lent) })
}

// StartOn is Start on any queue, for a layer that keeps its calls in order with its own.
func (c *Comm) StartOn(ctx context.Context, q, lent *queue.Queue, f func(context.Context) error) *queue.Work {
	if err := c.Enter("start"); err != nil {
		return queue.NewWork().Finish(err)
	}
	c.crew.background.Add(1)
	return q.Start(ctx, c, lent, f, c.leaveStart)
}

// Prepare is Start, except that its caller must call run, on any goroutine, unless that is nil.
func (c *Comm) Prepare(ctx context.Context, f func(context.Context, *Comm) error) (w *queue.Work, run func()) {
	if err := c.Enter("start"); err != nil {
		return queue.NewWork().Finish(err), nil
	}
	lent := &Comm{member: c.member}
	c.crew.background.Add(1)
	w, run, _ = c.queue.Prepare(ctx, c, &lent.queue, func(ctx context.Context) error { return f(ctx, lent) }, c.leaveStart)
	return w, run
}

// DoBeside is Do, for a thread that works beside the program's own. Like a Start, it leaves them the CPUs.
func (c *Comm) DoBeside(ctx context.Context, call *op.Call) error {
	c.crew.background.Add(1)
	defer c.crew.background.Add(-1)
	return c.Do(ctx, call)
}

func (c *Comm) leaveStart() {
	c.crew.background.Add(-1)
	c.starts.Add(1)
	c.g.Leave()
}

// Refused reports whether err is that of a collective on this group which all ranks refused.
func (c *Comm) Refused(err error) bool { return fault.RefusedIn(c.g, err) }

// Await waits for an earlier Start, for as long as steps are posted or Starts finish
// within the timeout.
func (c *Comm) Await(ctx context.Context, op string, earlier *queue.Work) error {
	if err := c.Enter(op); err != nil {
		return err
	}
	g := c.g
	defer g.Leave()
	if op != queue.StartOp { // A Start that waits holds up no caller.
		g.Me.Trace.Behind.Add(1)
		defer g.Me.Trace.Behind.Add(-1)
	}
	for timer := group.NewTimer(ctx, g.Timeouts().Collectives); earlier != nil && !earlier.Finished() && !g.Disturbed(); {
		failpoint.Hit(ctx, failpoint.BehindStart)
		timer.Note(g.Progress() + int(c.starts.Load()))
		if expired := timer.Expired(); expired != nil {
			return c.report(op, 0, c.expireBehindStart(ctx, expired, &timer))
		}
		nap := time.NewTimer(timer.Nap())
		select {
		case <-earlier.Done():
		case <-ctx.Done():
		case <-g.Ended():
		case <-nap.C:
		}
		nap.Stop()
	}
	return c.report(op, 0, g.Check(ctx))
}

// expireBehindStart breaks the group because the wait for an earlier Start has ended.
// If that Start is waiting for peers, it is they who are late.
func (c *Comm) expireBehindStart(ctx context.Context, expired error, timer *group.Timer) error {
	blamed, state := []int{c.g.Rank}, "an earlier Start has not finished"
	if absent := c.g.Behind(); absent != nil {
		blamed, state = absent, fault.Have(absent)+" not arrived, so "+state
	}
	return c.g.Expire(ctx, c.g.GaveUp(expired, blamed, state, timer))
}

// awaitTurn is the slow path of taking the turn for a collective.
func (c *Comm) awaitTurn(ctx context.Context, op string) error {
	if err := c.Enter(op); err != nil {
		return err
	}
	defer c.g.Leave()
	return c.queue.Take(ctx, c, op)
}
