// Package poll is the first half of a wait: spinning, and then yielding the CPU.
package poll

import (
	"runtime"
	"time"

	"github.com/huddle/huddle/internal/machine/cpu"
)

const (
	spinFor = 20 * time.Microsecond // about the cost of a sleep and a wake

	// Once a wait has lasted this long for each party on the CPU, and at least
	// minYieldFor, sleeping adds only a few percent to it.
	yieldPerParty = 250 * time.Microsecond
	minYieldFor   = time.Millisecond

	// One yield that takes all that time has probably given a time slice to a process
	// that does not yield back. A sleeper preempts such a process when it is woken,
	// but a yielder waits. So each slow yield in a row doubles a rest from yielding.
	maxRest = 200 * time.Millisecond
	// With such a process about, spinning through a peer's wake-up is cheaper too.
	maxExtraSpin = 500 * time.Microsecond

	// Under a quota, this many yields cost about as much CPU time as a sleep and a wake.
	meteredYields = 32

	// In a testing/synctest bubble the clock stands still until everyone sleeps. So
	// each phase also ends after this many readings that show no change.
	stillSpins  = 64
	stillYields = 1024

	spinsPerClockRead = 32
	yieldsPerGosched  = 16
)

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

// A Poller serves one goroutine at a time. Keep it between waits: it learns when yielding does harm.
type Poller struct {
	// Goroutines says that the parties are in one process, and so yield to Go's scheduler.
	Goroutines bool
	// Crowd is the number of parties for each CPU, rounded up.
	Crowd int
	// Metered says that the parties share a CPU quota that cannot keep them all running.
	Metered bool
	// OnShare, if not nil, is called after a wait that ended with its first yield, which
	// suggests that the awaited party runs on this CPU. It may move one of the two.
	OnShare func()

	rest, restUntil time.Duration
	// sharing says that the last wait ended with its first yield. The next then hardly
	// spins, whatever Crowd says.
	sharing bool
}

// Poll spins and then yields, for about a millisecond unless the crowd is large, and reports
// whether ready became true. It does not allocate.
func (p *Poller) Poll(ready func() bool) bool {
	if p.Crowd > 1 {
		return ready() || p.yield(ready)
	}
	return p.spin(ready) || p.yield(ready)
}

func (p *Poller) spin(ready func() bool) bool {
	var start time.Duration
	for reads := 0; ; reads++ {
		for i := range spinsPerClockRead {
			// Even the first look waits a moment. If the writer is about to store, a
			// look just before takes its cache line away, and costs two more trips.
			cpu.Pause()
			if ready() {
				p.sharing = p.sharing && i == 0 // It came while we held the CPU.
				return true
			}
		}
		if p.sharing {
			return false
		}
		if t := now(); reads == 0 {
			start = t
		} else if t-start > spinFor+min(p.rest, maxExtraSpin) || t == start && reads >= stillSpins {
			return false
		}
	}
}

func (p *Poller) yield(ready func() bool) bool {
	start, limit := now(), max(minYieldFor, time.Duration(p.Crowd)*yieldPerParty)
	if start < p.restUntil {
		return false
	}
	for i, before := 1, start; ; i++ {
		// The kernel's yield keeps this thread's P, and with GOMAXPROCS=1 that
		// starves the other goroutines.
		gosched := p.Goroutines || i%yieldsPerGosched == 0
		if gosched {
			runtime.Gosched()
		}
		// Only the kernel's yield shows that a goroutine on another thread shares the CPU.
		if !gosched || p.OnShare != nil {
			yieldThread()
		}
		after := now()
		if after-before > limit {
			p.restUntil, p.rest = after+p.rest, min(max(2*p.rest, limit), maxRest)
		} else {
			p.rest -= p.rest / 8
		}
		done := ready()
		p.sharing = done && i == 1
		if p.sharing && p.OnShare != nil {
			p.OnShare()
		}
		if done {
			return true
		}
		if after-start > limit || p.Metered && i >= meteredYields || after == start && i >= stillYields {
			return false
		}
		before = after
	}
}
