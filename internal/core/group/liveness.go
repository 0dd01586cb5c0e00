package group

import (
	"fmt"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/stopwatch"
)

// One look asks the kernel about at most this many members.
const probesPerTick = 128

// Probe asks the kernel which members have died, at most about once a tick.
func (g *Group) Probe() {
	if g.Job.InProcess() {
		return
	}
	now, last := int64(stopwatch.Now()), g.lastProbe.Load()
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

// ProbeAll asks the kernel about every member, now.
func (g *Group) ProbeAll() {
	for _, origin := range g.Origins {
		g.Job.Probe(origin)
	}
}

// Gone reports whether a peer has closed the group or is known to be dead.
func (g *Group) Gone(member int) bool {
	return member != g.Rank && (g.Members[member].Closed.Load() != 0 || g.Job.Gone(g.Origins[member]))
}

// Lost returns the members that are gone. If some have died, it leaves out those that
// closed the group afterwards, which a quick survivor does before a slow one has looked.
func (g *Group) Lost() []int {
	died := g.Where(g.died) != nil
	return g.Where(func(member int) bool {
		return g.Gone(member) && (!died || g.Members[member].Closed.Load() != layout.LeftAfterDeath)
	})
}

func (g *Group) died(member int) bool { return g.Gone(member) && g.Members[member].Closed.Load() == 0 }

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
		f = fault.Died(members...)
	case len(members):
		f.Text = fmt.Sprintf("%v: %s closed the Comm", fault.ErrPeerLost, fault.Have(members))
	}
	f.Origins = g.OriginsOf(members)
	return f
}

func (g *Group) anyGone() bool { return g.Where(g.Gone) != nil }
