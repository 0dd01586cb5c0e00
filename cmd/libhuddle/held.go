//go:build linux && cgo

package main

import (
	"sync/atomic"
	"time"

	"github.com/huddle/huddle/internal/engine"
)

// Waking another thread, and being woken by it, takes many times as long as a small call. And
// most callers wait for such a call as soon as they have started it, as PyTorch does for every
// message. So the latest small work is held back, and its waiter runs it. It has its place in
// the comm's order already. Any other call launches it, and so does a timer.
const (
	heldBytes = 256 << 10
	heldFor   = 500 * time.Microsecond
)

var (
	held   atomic.Pointer[work]
	timing atomic.Bool // the timer is set
)

// hold makes run, unless it is nil, the body of w. done follows it.
func (w *work) hold(c *engine.Comm, run, done func()) {
	if run == nil {
		done()
		return
	}
	w.since, w.body = time.Now(), func() {
		defer done()
		if err := abortOnPanic(c, func() error { run(); return nil }); err != nil {
			w.Finish(err)
		}
	}
	if earlier := held.Swap(w); earlier != nil {
		go earlier.body()
	}
	setTimer()
}

// claim reports whether w was held. If so, the caller must run its body.
func (w *work) claim() bool { return w != nil && held.CompareAndSwap(w, nil) }

// launch runs w in the background if it is held.
func (w *work) launch() {
	if w.claim() {
		go w.body()
	}
}

func setTimer() {
	if held.Load() == nil || !timing.CompareAndSwap(false, true) {
		return
	}
	time.AfterFunc(heldFor, func() {
		if w := held.Load(); w != nil && time.Since(w.since) >= heldFor/2 {
			w.launch()
		}
		timing.Store(false)
		setTimer()
	})
}
