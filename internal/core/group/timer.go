package group

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/machine/stopwatch"
)

const (
	// Tick is the usual sleep. Not every death rings a bell, so sleepers wake this
	// often to look.
	Tick = 25 * time.Millisecond
	// A wake costs up to 0.5 ms of CPU, so naps grow with the wait, to this.
	longestNap = 4 * Tick

	// DefaultTimeout applies where the program has chosen none.
	DefaultTimeout = 10 * time.Minute
)

// Timeouts is the longest that a member's calls wait without progress. 0 is no limit.
type Timeouts struct{ Collectives, Messages time.Duration }

// Timeouts returns those of this member.
func (g *Group) Timeouts() Timeouts { return *g.timeouts.Load() }

// SetTimeouts applies to the waits that begin later. It needs no Enter.
func (g *Group) SetTimeouts(t Timeouts) { g.timeouts.Store(&t) }

// A Timer decides when one wait has gone on too long. Time during which this process
// was stopped does not count toward the timeout, so a waiter must sleep no longer than
// [Timer.Left] or [Timer.Nap] allows.
type Timer struct {
	ctx     context.Context
	timeout time.Duration       // 0 for none
	idle    stopwatch.Stopwatch // since the last progress
	mark    int
}

// NewTimer starts a wait. A timeout of 0 is none, and a deadline in ctx replaces it.
func NewTimer(ctx context.Context, timeout time.Duration) Timer {
	t := Timer{ctx: ctx, timeout: timeout}
	if _, ok := ctx.Deadline(); ok {
		t.timeout = 0
	}
	t.idle.Restart()
	return t
}

// Note counts a change in mark as progress.
func (t *Timer) Note(mark int) {
	if mark != t.mark {
		t.mark = mark
		t.idle.Restart()
	}
}

// Expired returns the context's error, DeadlineExceeded for the timeout, or nil.
func (t *Timer) Expired() error {
	if t.timeout > 0 && t.idle.Ran() >= t.timeout {
		return context.DeadlineExceeded
	}
	return fault.Expiry(t.ctx)
}

// Left returns how long to sleep if only the timeout needs watching. That may be less
// than all of it, so ask Expired afterwards.
func (t *Timer) Left() time.Duration {
	if t.timeout == 0 {
		return 24 * time.Hour
	}
	return t.idle.Nap(t.timeout, t.timeout)
}

// Nap returns how long to sleep before looking again.
func (t *Timer) Nap() time.Duration {
	nap := min(max(t.idle.Passed()/4, Tick), longestNap)
	if t.timeout == 0 {
		return nap
	}
	return t.idle.Nap(t.timeout, nap)
}

// late returns the fault for a wait that expired with some members absent.
func (g *Group) late(expired error, absent []int, t *Timer) *fault.Fault {
	return g.GaveUp(expired, absent, fault.Have(absent)+" not arrived", t)
}

// GaveUp returns the fault for a wait that expired in the given state.
func (g *Group) GaveUp(expired error, blamed []int, state string, t *Timer) *fault.Fault {
	waited := t.idle.Passed().Round(time.Millisecond)
	f := fault.Cancelled(t.ctx, expired, blamed, fmt.Sprintf("%s after %v", state, waited))
	if errors.Is(expired, context.DeadlineExceeded) && g.Job.Name != "" {
		f.Text += fmt.Sprintf("; see `huddle inspect %s`", g.Job.Name)
	}
	return f
}
