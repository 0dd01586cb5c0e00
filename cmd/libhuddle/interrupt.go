//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/huddle/huddle/internal/queue"
)

const pollEvery = 50 * time.Millisecond

var errInterrupted = errors.New("interrupted")

// A poller is a context that ends when the function from huddle_set_interrupt says so. That
// must run on the caller's thread, which is inside the call. But a call that sleeps wakes now
// and then to look at its context, so Err is where it is asked.
type poller struct {
	context.Context
	cancel context.CancelCauseFunc

	mu    sync.Mutex
	looks int // in this call; a quick one never reads the clock
	asked time.Time
}

// pollers has some that have no deadline, and have not ended.
var pollers = sync.Pool{New: func() any { return newPoller(context.Background()) }}

func newPoller(parent context.Context) *poller {
	p := new(poller)
	p.Context, p.cancel = context.WithCancelCause(parent)
	return p
}

// pollerFor returns a call's context, and a function to call when the call is over.
func pollerFor(timeout C.double) (*poller, func(*poller)) {
	if timeout > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), duration(timeout))
		return newPoller(ctx), func(*poller) { cancel() }
	}
	return pollers.Get().(*poller), (*poller).recycle
}

func (p *poller) recycle() {
	p.mu.Lock()
	p.looks = 0
	p.mu.Unlock()
	if p.Context.Err() == nil {
		pollers.Put(p)
	}
}

func (p *poller) Err() error {
	if p.due() && C.interrupted() != 0 {
		p.cancel(errInterrupted)
	}
	return p.Context.Err()
}

func (p *poller) due() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.looks++; p.looks < 3 || p.looks > 3 && time.Since(p.asked) < pollEvery {
		return false
	}
	p.asked = time.Now()
	return p.looks > 3
}

// inBackground serves a call that sleeps without looking at its context. It runs f on another
// goroutine, so that the caller's thread is free to ask whether it has been interrupted.
func inBackground[T any](f func(context.Context) (T, error)) (result T, err error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	w := &work{Work: queue.NewWork()}
	go func() {
		defer w.Finish(nil)
		result, err = f(ctx)
	}()
	if !w.endsWithin(-1) {
		cancel(errInterrupted)
		<-w.Done()
	}
	return result, err
}
