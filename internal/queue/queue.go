// Package queue puts one rank's collectives in order: one at a time, and each after the
// background functions that were started before it.
package queue

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/machine/cpu"
	"github.com/huddle/huddle/internal/machine/region"
)

// StartOp is the name of the operation that [Queue.Start] gives its Owner.
const StartOp = "start"

// An Owner is the group whose calls a Queue orders.
type Owner interface {
	Rank() int
	// Await waits for earlier work on behalf of an operation, and returns nil if that
	// operation may now go ahead. Otherwise ctx, a timeout or the group has ended, and
	// the group is broken or closed. earlier may be nil.
	Await(ctx context.Context, op string, earlier *Work) error
	// Fail returns err as the failure of an operation.
	Fail(op string, err error) error
	// Refused reports whether err is that of a collective which all ranks refused, and
	// so left them in step.
	Refused(err error) bool
	// Abort breaks the group.
	Abort(cause error)
}

// A Queue belongs to one handle of a group: the caller's own, or one lent to a
// background function. The zero value is ready to use.
type Queue struct {
	turn     atomic.Uint32
	starting sync.Mutex // lets goroutines call Start together
	started  *Work      // the latest Start that no collective has waited for; needs the turn
	lent     bool       // to a background function

	// Await watches the group and the timeout, so it costs time for as long as it waits. A
	// Start therefore calls it only once the one before has got through, or its own context
	// has ended. A deadline replaces the timeout, so those with one form a line of their own.
	// Each channel is closed when the last of its line has got through. They need the turn.
	timed, untimed chan struct{}
}

// The values of Queue.turn.
const (
	free   = iota
	behind // free, but started is set
	taken  // by a collective or by Start
	over   // the handle is closed, or was lent to a function that has returned
)

// TryTake takes the turn if that needs no waiting. [Queue.Release] must follow.
func (q *Queue) TryTake() bool { return q.turn.CompareAndSwap(free, taken) }

// Release ends a turn.
func (q *Queue) Release() { cpu.StoreRelease(&q.turn, free) }

// Take takes the turn for a collective, after all earlier Starts. If it succeeds,
// [Queue.Release] must follow.
func (q *Queue) Take(ctx context.Context, o Owner, op string) (err error) {
	if err := q.claim(ctx, o, op); err != nil || q.started == nil {
		return err
	}
	if err := o.Await(ctx, op, q.started); err != nil {
		q.turn.Store(behind)
		return err
	}
	q.started = nil
	return nil
}

// lenderKey marks the context of a background function with the Queue that it was
// started on.
type lenderKey struct{ q *Queue }

// claim takes the turn, whatever has been started.
func (q *Queue) claim(ctx context.Context, o Owner, op string) error {
	why := "another goroutine is in a collective on this group; give each its own with Split, or use Start"
	if own, ok := ctx.Value(lenderKey{q}).(*Work); ok && !own.Finished() {
		why = "a Start's function must use the Comm that it is given, or the Group" // It would wait for itself.
	} else if q.TryTake() || q.turn.CompareAndSwap(behind, taken) {
		return nil
	} else if q.turn.Load() == over {
		if !q.lent {
			return o.Fail(op, fault.Closed())
		}
		why = "this group was lent by Start to a function that has returned"
	}
	return o.Fail(op, fault.Invalid(o.Rank(), "%s", why))
}

// Start runs f in the background, after earlier Starts. f's collectives must go through
// lent, which is new. If f fails other than by a refusal, the group is aborted: its next
// call would be paired with its peers' previous one.
//
// leave is called just before the Work finishes.
func (q *Queue) Start(ctx context.Context, o Owner, lent *Queue, f func(context.Context) error, leave func()) *Work {
	w, run, first := q.Prepare(ctx, o, lent, f, leave)
	if run != nil {
		go run()
	}
	if first {
		// Otherwise, if every core computes, the goroutine may wait for a whole time slice.
		runtime.Gosched()
	}
	return w
}

// Prepare is Start, except that its caller must call run, on any goroutine, unless that is
// nil. first says that the work has no other to wait for.
func (q *Queue) Prepare(ctx context.Context, o Owner, lent *Queue, f func(context.Context) error, leave func()) (w *Work, run func(), first bool) {
	w, lent.lent = NewWork(), true
	task := region.HoldAll() // f may use any memory.
	finish := func(err error) {
		task.Release()
		leave()
		w.Finish(err)
	}
	place, err := q.append(ctx, o, w)
	if err != nil {
		finish(err)
		return w, nil, false
	}
	return w, func() {
		if err := place.await(ctx, o); err != nil {
			finish(err)
			return
		}
		ctx := context.WithValue(ctx, lenderKey{q}, w)
		Guard(o.Rank(), func() error { return f(ctx) }, func(err error, crashed bool) {
			if crashed {
				err = o.Fail(StartOp, fault.New(err, []int{o.Rank()}, "%v", err))
			}
			if crashed || err != nil && !o.Refused(err) {
				o.Abort(err)
			}
			lent.takeBack(o)
			finish(err)
		})
	}, place.earlier == nil
}

// A place is what one Start must wait for. It is zero if all earlier ones have finished.
type place struct {
	earlier    *Work
	ahead, own chan struct{} // the one before it in its line, or nil; its own
}

// append makes w the latest work.
func (q *Queue) append(ctx context.Context, o Owner, w *Work) (p place, err error) {
	line := &q.untimed
	if _, ok := ctx.Deadline(); ok {
		line = &q.timed
	}
	q.starting.Lock()
	defer q.starting.Unlock()
	if err := q.claim(ctx, o, StartOp); err != nil {
		return p, err
	}
	if q.started != nil && !q.started.Finished() {
		p = place{earlier: q.started, ahead: *line, own: make(chan struct{})}
		*line = p.own
	}
	q.started = w
	q.turn.Store(behind)
	return p, nil
}

// await returns nil when the Start's turn has come.
func (p place) await(ctx context.Context, o Owner) error {
	if p.own != nil {
		defer close(p.own)
	}
	if p.ahead != nil {
		select {
		case <-p.ahead:
		case <-ctx.Done():
		}
	}
	return o.Await(ctx, StartOp, p.earlier)
}

// takeBack ends the loan of q, and waits for whatever is still running on it.
func (q *Queue) takeBack(o Owner) {
	if !q.TryClose() {
		o.Abort(errors.New("a Start's function returned while it was still in a collective"))
		q.Close()
	}
	if q.started != nil {
		<-q.started.Done()
	}
}

// TryClose refuses all later calls and reports true, unless one has the turn.
func (q *Queue) TryClose() bool {
	return q.turn.CompareAndSwap(free, over) || q.turn.CompareAndSwap(behind, over) || q.turn.Load() == over
}

// Close is TryClose, until it succeeds. It polls, so that Release need tell nobody.
func (q *Queue) Close() {
	for pause := 50 * time.Microsecond; !q.TryClose(); pause = min(2*pause, 50*time.Millisecond) {
		time.Sleep(pause)
	}
}
