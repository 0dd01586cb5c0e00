// Package world lets one caller drive all the ranks of a collective, for programs
// that hold every rank's data themselves.
//
// A distributed buffer is a [][]T, indexed by rank, and a rooted one is a []T. Any
// slices will do, and are used without a copy; [Make] allocates new ones, and
// [Download] fetches them from devices. Each operation runs on all ranks in
// parallel, with the results that package collective promises.
//
// [AllReduce], [AllReduceFunc] and [SendRecv] write to the caller's slices, and refuse
// any that overlap. The other operations only read them, and return new ones.
//
// # Failure
//
// Every error is a [*collective.Error].
// A bad argument gets one that wraps [collective.ErrInvalid], and changes no
// buffer. If a call's context ends or the caller's function panics, what the call
// was writing to is undefined. Either way, no rank touches a buffer after the call
// has returned, and the [World] still works.
//
// So a call waits for the caller's function or device even if its context has ended. If the
// context has no deadline, a function that holds a peer up for HUDDLE_TIMEOUT, or else 10
// minutes, gives [context.DeadlineExceeded]. After a panic the error names the rank, has the
// value and the stack in its text, and wraps the value if that is an error.
package world

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/queue"
)

// A World is a group of goroutine ranks. It is safe for concurrent use: its
// collectives and messages take turns. No goroutine runs between calls.
type World struct {
	size int
	turn chan struct{}   // full while a call is using comms
	life context.Context // ends with Close
	end  context.CancelFunc

	mu    sync.Mutex
	comms []*collective.Comm // nil after a failure, until the next call
}

// New returns a World of 1 to 512 ranks.
func New(size int) (*World, error) {
	w := &World{size: size, turn: make(chan struct{}, 1)}
	w.life, w.end = context.WithCancel(context.Background())
	if _, err := w.ranks(); err != nil {
		return nil, failure("new", err)
	}
	return w, nil
}

// Size returns the number of ranks.
func (w *World) Size() int { return w.size }

// Transport names how the ranks reach each other. It is "in-process": they read
// and write each other's slices.
func (w *World) Transport() string { return "in-process" }

// Close releases the ranks, without waiting. Calls that it interrupts, and all
// later ones, get [collective.ErrClosed]. Buffers stay valid. Close is harmless
// twice or on nil.
func (w *World) Close() error {
	if w == nil || w.size == 0 {
		return nil
	}
	w.end()
	w.dropRanks()
	return nil
}

var errClosed = fault.New(collective.ErrClosed, nil, "the World is closed")

func (w *World) isClosed() bool { return w.life.Err() != nil }

// ranks returns the Comms, making them if there are none.
func (w *World) ranks() (_ []*collective.Comm, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isClosed() {
		return nil, errClosed
	}
	if w.comms == nil {
		w.comms, err = collective.Local(w.size)
	}
	return w.comms, err
}

func (w *World) dropRanks() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.comms {
		c.Close()
	}
	w.comms = nil
}

// run waits for its turn, and calls rank with every Comm in parallel.
func (w *World) run(ctx context.Context, rank func(*collective.Comm) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if len(w.turn) > 0 && slices.Contains(waitingForCaller(), w) {
		return invalid("a combine function cannot use the World that is waiting for it; use another World")
	}
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return ctx.Err()
	case <-w.life.Done():
		return errClosed
	}
	comms, err := w.ranks()
	if err != nil {
		return err
	}
	err = parallel(w.size,
		func(r int) error { return rank(comms[r]) },
		func(r int, err error) { comms[r].Abort(err) })
	if err == nil {
		return nil
	}
	w.dropRanks() // They are broken, and may hold half a message.
	switch {
	case w.isClosed():
		return errClosed
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		return ctx.Err() // Which rank noticed first is of no interest.
	}
	return err
}

// parallel calls rank for every rank at once, and waits for them all. If one
// fails, panics or calls runtime.Goexit, its goroutine then calls failed. The
// result is the lowest rank's error, passing over those that only echo another.
func parallel(size int, rank func(r int) error, failed func(r int, err error)) error {
	var wg sync.WaitGroup
	errs := make([]error, size)
	for r := range size {
		wg.Go(func() {
			queue.Guard(r, func() error { return rank(r) }, func(err error, crashed bool) {
				if crashed {
					err = fault.New(err, []int{r}, "%v", err)
				}
				if errs[r] = err; err != nil {
					failed(r, err)
				}
			})
		})
	}
	wg.Wait()
	var echo error
	for _, err := range errs {
		if errors.Is(err, collective.ErrAborted) || errors.Is(err, fault.ErrPeerInvalid) {
			echo = err
		} else if err != nil {
			return err
		}
	}
	return echo
}

// failure returns err, unless it is nil, as the error of an operation.
func failure(op string, err error) error {
	// A call's number on a Comm that the caller never sees would only confuse.
	switch e := err.(type) { //nolint:errorlint // one that a device has wrapped is kept whole
	case nil:
		return nil
	case *collective.Error:
		return &collective.Error{Op: op, Ranks: e.Ranks, Err: e.Err}
	case *fault.Fault:
		return &collective.Error{Op: op, Ranks: e.Ranks, Err: e}
	}
	return &collective.Error{Op: op, Err: err}
}
