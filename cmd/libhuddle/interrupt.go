//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/huddle/huddle/internal/machine/cpu"
)

const pollEvery = 50 * time.Millisecond

var errInterrupted = errors.New("interrupted")

// A poller is a context that ends when the function from huddle_set_interrupt says so. That
// must run on the caller's thread, which is inside the call. But a call that sleeps wakes now
// and then to look at its context, so Err is where it is asked.
type poller struct {
	context.Context
	cancel    context.CancelCauseFunc
	stopTimer context.CancelFunc // if there is a deadline

	looks atomic.Uint32 // in this call, up to quickLooks+1; two at once may count as one
	asked atomic.Int64  // when the function was, in nanoseconds since loaded

	room translation // for the call, so that one pool serves for both
}

// quickLooks is how many looks at its context a call gets before they read the clock.
const quickLooks = 2

var loaded = time.Now()

// pollers has some that have no deadline, and have not ended.
var pollers = sync.Pool{New: func() any { return newPoller(context.Background(), nil) }}

func newPoller(parent context.Context, stopTimer context.CancelFunc) *poller {
	p := &poller{stopTimer: stopTimer}
	p.Context, p.cancel = context.WithCancelCause(parent)
	return p
}

// pollerFor returns a call's context, to be released when the call is over.
func pollerFor(timeout C.double) *poller {
	if timeout > 0 {
		return newPoller(context.WithTimeout(context.Background(), duration(timeout)))
	}
	return pollers.Get().(*poller)
}

func (p *poller) release() {
	if p.stopTimer != nil {
		p.stopTimer()
	} else if p.Context.Err() == nil {
		cpu.StoreRelease(&p.looks, 0)
		pollers.Put(p)
	}
}

func (p *poller) Err() error {
	looks := p.looks.Load()
	if looks < quickLooks {
		cpu.StoreRelease(&p.looks, looks+1)
		return p.Context.Err()
	}
	switch now := int64(time.Since(loaded)); {
	case looks == quickLooks:
		p.looks.Store(looks + 1)
		p.asked.Store(now)
	case now-p.asked.Load() >= int64(pollEvery):
		p.asked.Store(now)
		if C.interrupted() != 0 {
			p.cancel(errInterrupted)
		}
	}
	return p.Context.Err()
}
