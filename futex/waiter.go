package futex

import (
	"context"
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

// A Waiter waits for conditions on behalf of one goroutine at a time. Keep it
// between waits: it learns when yielding does harm.
type Waiter struct {
	Scope Scope
	// Crowd is the number of parties for each CPU, rounded up. Above 1 the Waiter
	// does not spin, which would only keep the awaited party from running.
	Crowd int
	// Metered says that the parties share a CPU quota that cannot keep them all
	// running. The Waiter then yields only briefly, since even on an idle CPU that
	// spends time which the awaited party needs.
	Metered bool
	// OnShare, if not nil, is called after a wait that ended with its first yield, which
	// suggests that the awaited party runs on this CPU. It may move one of the two.
	OnShare func()

	rest, restUntil time.Duration
	// sharing says that the last wait ended with its first yield. The next then hardly
	// spins, whatever Crowd says.
	sharing bool
}

// Wait returns nil once ready reports true, or else the error of ctx. Whoever
// makes ready true must then ring b.
func (w *Waiter) Wait(ctx context.Context, b *Bell, ready func() bool) error {
	for ok := w.Poll(ready); !ok; ok = ready() {
		if err := ctx.Err(); err != nil {
			return err
		}
		w.Sleep(ctx, b, time.Hour, ready)
	}
	return nil
}

// Poll is the first half of [Waiter.Wait]. It spins and then yields, for about a
// millisecond unless the crowd is large, and reports whether ready became true. It
// does not allocate.
func (w *Waiter) Poll(ready func() bool) bool {
	if w.Crowd > 1 {
		return ready() || w.yield(ready)
	}
	return w.spin(ready) || w.yield(ready)
}

// Sleep is the second half of [Waiter.Wait], for callers that have more to look
// at between sleeps. Unless ready is true, it sleeps once: until b is rung, ctx
// ends or timeout passes, or for no reason. It reports whether it slept.
func (w *Waiter) Sleep(ctx context.Context, b *Bell, timeout time.Duration, ready func() bool) bool {
	return b.sleep(ctx, w.Scope, max(timeout, 0), ready)
}

func (w *Waiter) spin(ready func() bool) bool {
	var start time.Duration
	for reads := 0; ; reads++ {
		for i := range spinsPerClockRead {
			// Even the first look waits a moment. If the writer is about to store, a
			// look just before takes its cache line away, and costs two more trips.
			cpu.Pause()
			if ready() {
				w.sharing = w.sharing && i == 0 // It came while we held the CPU.
				return true
			}
		}
		if w.sharing {
			return false
		}
		if t := now(); reads == 0 {
			start = t
		} else if t-start > spinFor+min(w.rest, maxExtraSpin) || t == start && reads >= stillSpins {
			return false
		}
	}
}

func (w *Waiter) yield(ready func() bool) bool {
	start, limit := now(), max(minYieldFor, time.Duration(w.Crowd)*yieldPerParty)
	if start < w.restUntil {
		return false
	}
	for i, before := 1, start; ; i++ {
		// The kernel's yield keeps this thread's P, and with GOMAXPROCS=1 that
		// starves the other goroutines.
		gosched := w.Scope == Goroutines || i%yieldsPerGosched == 0
		if gosched {
			runtime.Gosched()
		}
		// Only the kernel's yield shows that a goroutine on another thread shares the CPU.
		if !gosched || w.OnShare != nil {
			kernelYield()
		}
		after := now()
		if after-before > limit {
			w.restUntil, w.rest = after+w.rest, min(max(2*w.rest, limit), maxRest)
		} else {
			w.rest -= w.rest / 8
		}
		done := ready()
		w.sharing = done && i == 1
		if w.sharing && w.OnShare != nil {
			w.OnShare()
		}
		if done {
			return true
		}
		if after-start > limit || w.Metered && i >= meteredYields || after == start && i >= stillYields {
			return false
		}
		before = after
	}
}
