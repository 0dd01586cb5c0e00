package mpi

import (
	"context"
	"runtime"
	"time"

	"github.com/huddle/huddle/internal/machine/stopwatch"
	"github.com/huddle/huddle/mpi/internal/libmpi"
)

const (
	defaultTimeout = 10 * time.Minute
	// MPI moves data only while it is polled, so a wait begins by yielding. After
	// that it sleeps for a small part of the time that it has already taken.
	yieldFor     = 5 * time.Millisecond
	napDivisor   = 64
	longestNap   = 10 * time.Millisecond
	idleInterval = 10 * time.Millisecond // between polls while nobody waits
	// splitGrace is how long Finalize waits for a Split that was left behind.
	splitGrace = 10 * time.Second
)

// A condition says whether a wait is over, or why it never will be.
type condition func() (bool, error)

// await polls until test or state, either of which may be nil, ends the wait. state
// runs under the endpoint's lock, once the letters have been read.
func (e *endpoint) await(ctx context.Context, test, state condition) error {
	_, hasDeadline := ctx.Deadline()
	var watch stopwatch.Stopwatch // Naps are so short that it sees any stop by itself.
	for watch.Restart(); ; {
		if test != nil {
			if done, err := test(); done || err != nil {
				return err
			}
		}
		if done, err := e.look(state); done || err != nil {
			return err
		}
		switch waited := watch.Ran(); {
		case ctx.Err() != nil:
			return ctx.Err()
		case e.timeout > 0 && waited > e.timeout && !hasDeadline:
			return context.DeadlineExceeded
		case waited < yieldFor:
			runtime.Gosched()
			libmpi.Yield()
		default:
			time.Sleep(min(waited/napDivisor, longestNap))
		}
	}
}

func (e *endpoint) look(state condition) (bool, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.poll(); e.err != nil || state == nil {
		return false, e.err
	}
	return state()
}

// transfer makes one MPI call on staging memory of those lengths, which start fills and hands to
// MPI. If the call ends before ctx or state does, use is lent what has come.
func (e *endpoint) transfer(ctx context.Context, send, recv int, state condition, start func(*libmpi.Transfer) error, use func(got []byte)) error {
	t, err := libmpi.NewTransfer(send, recv, e.comm.Size)
	if err == nil {
		err = start(t) // If it fails, what MPI has done with the memory is undefined, so that is never freed.
	}
	if err == nil {
		err = e.finish(ctx, t, state)
	}
	if err == nil {
		use(t.Recv)
		t.Free()
	}
	return err
}

// finish waits for a transfer that has started. After a failure, the transfer belongs to the endpoint.
func (e *endpoint) finish(ctx context.Context, t *libmpi.Transfer, state condition) error {
	var failed error
	err := e.await(ctx, func() (done bool, _ error) {
		done, failed = t.Test()
		return done, failed
	}, state)
	if err != nil && failed == nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.orphans = append(e.orphans, t)
	}
	return err
}
