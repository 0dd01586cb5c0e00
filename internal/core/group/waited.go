package group

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/huddle/huddle/internal/machine/stopwatch"
)

// waits is how long this member has waited. Waits that end within their first spins are
// not timed.
type waits struct {
	Waited     time.Duration // at steps, since the caller last cleared it
	MailWaited atomic.Int64

	waitedFor, shown []atomic.Int64 // by member; shown is the copy in shared memory
}

// Charge counts d as spent waiting for a member.
func (g *Group) Charge(member int, d time.Duration) {
	g.waitedFor[member].Add(int64(d))
	g.shown[member].Add(int64(d))
}

// WaitedFor returns all that has been charged to each member. It needs no Enter.
func (g *Group) WaitedFor() []time.Duration {
	times := make([]time.Duration, len(g.waitedFor))
	for member := range times {
		times[member] = time.Duration(g.waitedFor[member].Load())
	}
	return times
}

// awaitTimed is the rest of AwaitStep, once the first spins have failed.
//
// A member that polls on a CPU of its own sees for itself who comes last. Only one that was
// away meanwhile, asleep or taking turns with others, reads when its peers arrived.
func (g *Group) awaitTimed(ctx context.Context) (err error) {
	meter, start := &g.Me.Meter, stopwatch.Now()
	a, end := &meter.Arrivals[g.awaited&1], start
	a.At.Store(int64(start))
	a.Worked.Store(int64(start) - meter.Resumed.Load())
	a.Step.Store(g.awaited)
	if !g.arrived() {
		meter.StepSince.Store(int64(start))
		absent := g.seen // the first that had not posted, at the last look but one
		polled := g.poller.Poll(func() bool { absent = g.seen; return g.arrived() })
		if !polled {
			err = g.awaitAsleep(ctx)
		}
		end = stopwatch.Now()
		if g.seen < g.Size {
			absent = g.seen // It never came.
		} else if g.Size > 2 && (!polled || g.Plan.Crowd > 1) {
			absent = g.lastToArrive(start, end)
		}
		g.Waited += end - start
		g.Charge(absent, end-start)
		meter.StepSince.Store(0)
	}
	if g.Plan.Crowd > 1 {
		meter.Resumed.Store(int64(end))
	}
	return err
}

// lastToArrive returns the peer that held up the step just awaited. One that has noted no
// arrival has not had to wait, so it came last.
//
// Ranks that share a CPU take turns, and the last is whichever had the last turn. So if
// turns explain the wait, each peer's time counts from when it resumed after the step before.
func (g *Group) lastToArrive(start, end time.Duration) int {
	var last, slowest int
	var latest, longest int64 = math.MinInt64, math.MinInt64
	for member := range g.Members {
		if member == g.Rank {
			continue
		}
		meter := &g.Members[member].Meter
		at, worked := int64(end), int64(end)-meter.Resumed.Load()
		if a := &meter.Arrivals[g.awaited&1]; a.Step.Load() == g.awaited {
			at, worked = a.At.Load(), a.Worked.Load()
		}
		if at > latest {
			last, latest = member, at
		}
		if worked > longest {
			slowest, longest = member, worked
		}
	}
	if crowd := int64(g.Plan.Crowd); crowd > 1 && int64(end-start)/(2*crowd) <= longest {
		return slowest
	}
	return last
}
