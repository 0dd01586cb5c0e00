package tensor

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/internal/queue"
)

// A call behind a Start must end when the group breaks or its timeout passes. The engine
// sees to that for shared memory. Any other Backend reports both only to a pending call,
// so a watched one notes what its calls report, and makes one itself if a wait is long.
type watched struct {
	Backend
	edges   atomic.Uint64                   // counts the starts and ends of collectives, so is odd during one
	current atomic.Pointer[context.Context] // of the collective in progress

	life   context.Context // ends, with the cause, once the group is known to be broken or closed
	end    context.CancelCauseFunc
	closed atomic.Bool // outranks that cause
}

func (w *watched) Do(ctx context.Context, c Call) error {
	return w.collective(ctx, func(ctx context.Context) error { return w.Backend.Do(ctx, c) })
}

func (w *watched) Split(ctx context.Context, color, key int) (child Backend, err error) {
	err = w.collective(ctx, func(ctx context.Context) error {
		child, err = w.Backend.Split(ctx, color, key)
		return err
	})
	return child, err
}

func (w *watched) collective(ctx context.Context, call func(context.Context) error) error {
	ctx = collective.WithLabel(ctx, "") // The Group has moved it into the call.
	w.current.Store(&ctx)
	defer w.current.Store(nil)
	w.edges.Add(1)
	defer w.edges.Add(1)
	err := call(ctx)
	if fault.Refused(err) {
		return fault.RefusalIn(w, err)
	}
	w.endOn(err, collective.ErrAborted, collective.ErrPeerLost, collective.ErrClosed, context.DeadlineExceeded, context.Canceled)
	return err
}

// A message can lose its peer or run out of time without breaking anything.

func (w *watched) Send(ctx context.Context, src Tensor, to, tag int) error {
	err := w.Backend.Send(ctx, src, to, tag)
	w.endOn(err, collective.ErrAborted)
	return err
}

func (w *watched) Recv(ctx context.Context, dst Tensor, from, tag int) (Status, error) {
	status, err := w.Backend.Recv(ctx, dst, from, tag)
	w.endOn(err, collective.ErrAborted)
	return status, err
}

func (w *watched) Abort(cause error) {
	w.Backend.Abort(cause)
	w.end(fault.Abort(w.Rank(), cause))
}

func (w *watched) Close() error {
	w.closed.Store(true)
	defer w.end(fault.Closed())
	return w.Backend.Close()
}

// endOn ends the group with a backend's error, less the name of its operation, if it is
// of one of the kinds. Calls that never reach the backend then blame the same ranks as
// those that do.
func (w *watched) endOn(err error, kinds ...error) {
	if !slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }) {
		return
	}
	if e, ok := errors.AsType[*collective.Error](err); ok {
		err = fault.New(e.Err, slices.Clone(e.Ranks), "%v", e.Err)
	}
	w.end(err)
}

func (w *watched) Refused(err error) bool { return fault.RefusedIn(w, err) }

func (w *watched) Fail(op string, err error) error {
	return (*collective.Error)(engine.NewFailure(op, err))
}

func (w *watched) StartOn(ctx context.Context, q, lent *queue.Queue, f func(context.Context) error) *queue.Work {
	return q.Start(ctx, w, lent, f, func() { w.edges.Add(2) }) // Finishing is progress too.
}

const (
	// watchAfter is how long a call waits for a Start before it also watches the
	// backend, which costs more than most waits are worth.
	watchAfter = 100 * time.Millisecond
	// reportWithin bounds the wait for a collective that should already be returning.
	reportWithin = time.Second
)

// Await returns an error once ctx or the group has ended, because earlier may then
// still be running.
func (w *watched) Await(ctx context.Context, op string, earlier *queue.Work) error {
	for tag := math.MaxInt32; earlier != nil && !earlier.Finished() && !w.await(ctx, earlier, time.After(watchAfter)); tag-- {
		w.watch(ctx, earlier, tag)
	}
	expired := ctx.Err()
	// A Start's collective whose context has ended too goes first. Only it can name the
	// ranks that are absent, and an abort would put this rank in their place.
	if its := w.current.Load(); expired != nil && earlier != nil && its != nil && fault.Expiry(*its) != nil {
		w.await(context.Background(), earlier, time.After(reportWithin))
	}
	if w.closed.Load() {
		return w.Fail(op, fault.Closed())
	}
	if why := context.Cause(w.life); why != nil {
		err := engine.NewFailure(op, why)
		if expired != nil {
			err.Err = fault.New(why, slices.Clone(err.Ranks), "%v", why).Also(expired)
		}
		return (*collective.Error)(err)
	}
	if expired == nil {
		return nil
	}
	err := w.Fail(op, fmt.Errorf("%w before the call's turn came", expired))
	w.Abort(err)
	return err
}

// await reports whether work has finished, or ctx or the group has ended, before limit.
func (w *watched) await(ctx context.Context, work *queue.Work, limit <-chan time.Time) bool {
	select {
	case <-work.Done():
	case <-ctx.Done():
	case <-w.life.Done():
	case <-limit:
		return false
	}
	return true
}

// watch ends the group if, while work runs, the backend breaks or its timeout passes
// with no collective under way. It waits in a Recv that none of a Group's messages fits.
// If there is one under the tag, it stays queued and watch returns early.
func (w *watched) watch(ctx context.Context, work *queue.Work, tag int) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		w.await(ctx, work, nil)
		cancel()
	}()
	edges := w.edges.Load()
	_, err := w.Recv(ctx, Tensor{DType: Int64}, w.Rank(), tag)
	switch {
	case fault.Expiry(ctx) != nil:
	case !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, collective.ErrAborted):
		w.endOn(err, collective.ErrPeerLost, collective.ErrClosed)
	case edges%2 == 0 && edges == w.edges.Load():
		w.Abort(fault.Cancelled(ctx, context.DeadlineExceeded, []int{w.Rank()}, "an earlier Start has not finished"))
	}
}
