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

// Patience decides when one wait has gone on too long. Time during which this process
// was stopped does not count toward the timeout, so a waiter must sleep no longer than
// [Patience.Left] or [Patience.Nap] allows.
type Patience struct {
	ctx     context.Context
	timeout time.Duration       // 0 for none
	idle    stopwatch.Stopwatch // since the last progress
	mark    int
}

// NewPatience starts a wait in a collective. A deadline in ctx replaces the group's timeout.
func (g *Group) NewPatience(ctx context.Context) Patience {
	return newPatience(ctx, g.Timeouts().Collectives)
}

// NewMessagePatience is NewPatience for a wait in a message call.
func (g *Group) NewMessagePatience(ctx context.Context) Patience {
	return newPatience(ctx, g.Timeouts().Messages)
}

func newPatience(ctx context.Context, timeout time.Duration) Patience {
	p := Patience{ctx: ctx, timeout: timeout}
	if _, ok := ctx.Deadline(); ok {
		p.timeout = 0
	}
	p.idle.Restart()
	return p
}

// Note counts a change in mark as progress.
func (p *Patience) Note(mark int) {
	if mark != p.mark {
		p.mark = mark
		p.idle.Restart()
	}
}

// Expired returns the context's error, DeadlineExceeded for the timeout, or nil.
func (p *Patience) Expired() error {
	if p.timeout > 0 && p.idle.Ran() >= p.timeout {
		return context.DeadlineExceeded
	}
	return fault.Expiry(p.ctx)
}

// Left returns how long to sleep if only the timeout needs watching. That may be less
// than all of it, so ask Expired afterwards.
func (p *Patience) Left() time.Duration {
	if p.timeout == 0 {
		return 24 * time.Hour
	}
	return p.idle.Nap(p.timeout, p.timeout)
}

// Nap returns how long to sleep before looking again.
func (p *Patience) Nap() time.Duration {
	nap := min(max(p.idle.Passed()/4, Tick), longestNap)
	if p.timeout == 0 {
		return nap
	}
	return p.idle.Nap(p.timeout, nap)
}

// Late returns the fault for a wait that expired with some members absent.
func (g *Group) Late(expired error, absent []int, p *Patience) *fault.Fault {
	return g.GaveUp(expired, absent, fault.Have(absent)+" not arrived", p)
}

// GaveUp returns the fault for a wait that expired in the given state.
func (g *Group) GaveUp(expired error, blamed []int, state string, p *Patience) *fault.Fault {
	waited := p.idle.Passed().Round(time.Millisecond)
	f := fault.Cancelled(p.ctx, expired, blamed, fmt.Sprintf("%s after %v", state, waited))
	if errors.Is(expired, context.DeadlineExceeded) && g.Job.Name != "" {
		f.Text += fmt.Sprintf("; see `huddle inspect %s`", g.Job.Name)
	}
	return f
}
