// Package futex waits for a change in shared memory: first by spinning, then
// by yielding the CPU, and last by sleeping.
//
// The condition itself lives in the caller's own atomic words. A [Bell] beside
// them lets the writer wake sleepers, at the price of one load when there are
// none. A [Waiter] holds one goroutine's waiting policy, and a [Barrier] is
// built from the two. Bell and Barrier hold no pointers and are ready when
// zeroed, so they can be placed in memory that several processes map.
package futex

import (
	"context"
	"sync/atomic"
	"time"
)

// A Scope says who shares a [Bell]. All its users must give the same one.
type Scope uint8

const (
	// Processes sleep in the kernel and yield to its scheduler. Outside Linux
	// they poll once a millisecond instead.
	Processes Scope = iota
	// Goroutines of one process park in, and yield to, the Go scheduler.
	Goroutines
)

// A Bell wakes the waiters that sleep on it. The zero value is ready to use.
type Bell struct {
	// The low bit says that someone may be asleep. Ringing adds one, which
	// clears the bit and changes the word, so a waiter that is about to sleep
	// on the old value does not.
	word atomic.Uint32
}

// Armed reports whether anyone may be asleep on b.
func (b *Bell) Armed() bool { return b.word.Load()&1 != 0 }

// Ring wakes everyone asleep on b. Call it after the atomic store that makes
// their condition true: then a waiter either sees the store or is woken.
func (b *Bell) Ring(scope Scope) {
	if w := b.word.Load(); w&1 != 0 {
		b.wake(scope, w)
	}
}

func (b *Bell) wake(scope Scope, armed uint32) {
	// The loser of this race leaves the waking to the winner.
	if !b.word.CompareAndSwap(armed, armed+1) {
		return
	}
	if scope == Goroutines {
		unpark(&b.word)
	} else {
		kernelWake(&b.word)
	}
}

// sleep blocks until b is rung, ctx ends or timeout passes, unless ready
// reports true once b is armed. It reports whether it slept.
func (b *Bell) sleep(ctx context.Context, scope Scope, timeout time.Duration, ready func() bool) bool {
	armed := b.word.Or(1) | 1
	if ready() {
		return false
	}
	if scope == Goroutines {
		park(ctx, &b.word, armed, timeout)
		return true
	}
	if ctx.Done() != nil {
		rung := make(chan struct{})
		stop := context.AfterFunc(ctx, func() {
			b.Ring(scope)
			close(rung)
		})
		defer func() {
			if !stop() {
				<-rung // The caller may unmap b once we return.
			}
		}()
	}
	kernelWait(&b.word, armed, timeout)
	return true
}
