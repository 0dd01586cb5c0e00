package futex

import (
	"context"
	"time"

	"github.com/huddle/huddle/internal/machine/poll"
)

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

	poller poll.Poller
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
	w.poller.Goroutines, w.poller.Crowd, w.poller.Metered = w.Scope == Goroutines, w.Crowd, w.Metered
	return w.poller.Poll(ready)
}

// Sleep is the second half of [Waiter.Wait], for callers that have more to look
// at between sleeps. Unless ready is true, it sleeps once: until b is rung, ctx
// ends or timeout passes, or for no reason. It reports whether it slept.
func (w *Waiter) Sleep(ctx context.Context, b *Bell, timeout time.Duration, ready func() bool) bool {
	return b.sleep(ctx, w.Scope, max(timeout, 0), ready)
}
