package group

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/huddle/huddle/internal/fault"
)

const (
	// Tick is the usual sleep. Nobody rings a bell when a rank is killed, so
	// sleepers wake this often to look.
	Tick = 25 * time.Millisecond
	// A wake costs about 0.2 ms of CPU, so after this long they look half as often.
	longWait = 250 * time.Millisecond
	// One look asks the kernel about at most this many members.
	probesPerTick = 128
)

var epoch = time.Now()

// Patience decides when one wait has gone on too long.
type Patience struct {
	ctx     context.Context
	timeout time.Duration // 0 for none
	since   time.Time     // the last progress
	mark    int
}

// NewPatience starts a wait. A deadline in ctx replaces the group's timeout.
func (g *Group) NewPatience(ctx context.Context) Patience {
	p := Patience{ctx: ctx, timeout: g.Timeout, since: time.Now()}
	if _, ok := ctx.Deadline(); ok {
		p.timeout = 0
	}
	return p
}

// Note counts a change in mark as progress.
func (p *Patience) Note(mark int) {
	if mark != p.mark {
		p.mark, p.since = mark, time.Now()
	}
}

// Expired returns the context's error, DeadlineExceeded for the timeout, or nil.
func (p *Patience) Expired() error {
	if p.timeout > 0 && p.Left() <= 0 {
		return context.DeadlineExceeded
	}
	return fault.Expiry(p.ctx)
}

// Left returns the time until the timeout.
func (p *Patience) Left() time.Duration {
	if p.timeout == 0 {
		return 24 * time.Hour
	}
	return p.timeout - time.Since(p.since)
}

// Nap returns how long to sleep before looking again.
func (p *Patience) Nap() time.Duration {
	if time.Since(p.since) > longWait {
		return min(p.Left(), 2*Tick)
	}
	return min(p.Left(), Tick)
}

// Late returns the fault for a wait that expired with some members absent.
func (g *Group) Late(expired error, absent []int, p *Patience) *fault.Fault {
	return g.GaveUp(expired, absent, fault.Have(absent)+" not arrived", p)
}

// GaveUp returns the fault for a wait that expired in the given state.
func (g *Group) GaveUp(expired error, blamed []int, state string, p *Patience) *fault.Fault {
	waited := time.Since(p.since).Round(time.Millisecond)
	f := fault.Cancelled(p.ctx, expired, blamed, fmt.Sprintf("%s after %v", state, waited))
	if errors.Is(expired, context.DeadlineExceeded) && g.Job.Name != "" {
		f.Text += fmt.Sprintf("; see `huddle inspect %s`", g.Job.Name)
	}
	return f
}

// Probe asks the kernel which members have died, at most about once a tick.
func (g *Group) Probe() {
	if g.Job.InProcess() {
		return
	}
	now, last := int64(time.Since(epoch)), g.lastProbe.Load()
	if now-last < int64(Tick*4/5) || !g.lastProbe.CompareAndSwap(last, now) {
		return
	}
	// In a large group the waiters share the work.
	n := min(g.Size, probesPerTick)
	from := g.Group.NextProbe.Add(uint32(n)) % uint32(g.Size)
	for i := range n {
		g.Job.Probe(g.Origins[(int(from)+i)%g.Size])
	}
}

// Gone reports whether a peer has closed the group or is known to be dead.
func (g *Group) Gone(member int) bool {
	return member != g.Rank && (g.Members[member].Closed.Load() != 0 || g.Job.Gone(g.Origins[member]))
}

// Lost returns the members that are gone.
func (g *Group) Lost() []int { return g.Where(g.Gone) }

// Loss returns the fault for members that are gone, saying how if they all went the
// same way.
func (g *Group) Loss(members ...int) *fault.Fault {
	closed := 0
	for _, member := range members {
		closed += int(min(g.Members[member].Closed.Load(), 1))
	}
	f := fault.Lost(members...)
	switch closed {
	case 0:
		f.Text = fmt.Sprintf("%v: %s died or exited", fault.ErrPeerLost, fault.Have(members))
	case len(members):
		f.Text = fmt.Sprintf("%v: %s closed the Comm", fault.ErrPeerLost, fault.Have(members))
	}
	return g.withOrigins(f)
}

func (g *Group) withOrigins(f *fault.Fault) *fault.Fault {
	for _, member := range f.Ranks {
		f.Origins = append(f.Origins, g.Origins[member])
	}
	return f
}

func (g *Group) anyGone() bool {
	for member := range g.Size {
		if g.Gone(member) {
			return true
		}
	}
	return false
}
