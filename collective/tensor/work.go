package tensor

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/fault"
)

// Work is a function that runs in the background. It finishes whether or not
// anyone waits for it.
type Work struct {
	done chan struct{}
	err  error
}

// Wait returns the function's error once it has finished. Until then the function
// owns its tensors.
func (w *Work) Wait() error {
	<-w.done
	return w.err
}

// Done returns a channel that is closed when the function has finished.
func (w *Work) Done() <-chan struct{} { return w.done }

// lenderKey marks the context of a Start's function with the Group that it was
// started on.
type lenderKey struct{ g *Group }

// Start runs f in the background, after the functions of earlier Starts. Its
// collectives take their place in g's order now: a later collective on g first
// waits for f. f must use the Group that it is given, and only until it returns.
//
// If f panics or fails, g is aborted, because its next call would otherwise be
// paired with its peers' previous one. The exception is the
// [collective.ErrMismatch] or [collective.ErrInvalid] of a collective, which every
// rank gets. If ctx ends, or this rank aborts or closes g, before f's turn, f does
// not run.
func (g *Group) Start(ctx context.Context, f func(context.Context, *Group) error) *Work {
	w := &Work{done: make(chan struct{})}
	g.starting.Lock()
	defer g.starting.Unlock()
	if w.err = g.takeTurn("start"); w.err != nil {
		close(w.done)
		return w
	}
	defer g.turn.Store(turnFree)
	go g.run(ctx, g.started, w, f)
	g.started = w
	return w
}

func (g *Group) run(ctx context.Context, previous, w *Work, f func(context.Context, *Group) error) {
	defer close(w.done)
	if w.err = g.await(ctx, "start", previous); w.err != nil {
		return
	}
	lent, returned := &Group{member: g.member}, false
	defer func() {
		if !returned {
			w.err = crash(g.Rank(), recover())
		}
		if r, ok := errors.AsType[*refusal](w.err); w.err != nil && (!ok || r.of != g.member) {
			g.Abort(w.err)
		}
		if !lent.turn.CompareAndSwap(turnFree, turnOver) {
			g.Abort(errors.New("a Start's function returned while its Group was still in a collective"))
		} else if lent.started != nil {
			<-lent.started.done
		}
	}()
	w.err = f(context.WithValue(ctx, lenderKey{g}, w), lent)
	returned = true
}

// awaitStarted waits for earlier Starts, on behalf of a collective.
func (g *Group) awaitStarted(ctx context.Context, op string) error {
	if g.started == nil {
		return nil
	}
	if own, ok := ctx.Value(lenderKey{g}).(*Work); ok {
		select {
		case <-own.done:
		default:
			return invalid(op, g.Rank(), "", errors.New("a Start's function must use the Group that it is given"))
		}
	}
	err := g.await(ctx, op, g.started)
	if err == nil {
		g.started = nil
	}
	return err
}

// await waits for w, if there is one. It fails once ctx or the group has ended,
// because w, or some work before it, may then still be running.
func (g *Group) await(ctx context.Context, op string, w *Work) error {
	if w != nil {
		select {
		case <-w.done:
		case <-ctx.Done():
		case <-g.ended:
		}
	}
	if ctx.Err() != nil {
		err := &collective.Error{Op: op, Err: fmt.Errorf("%w before the call's turn came", ctx.Err())}
		g.Abort(err)
		return err
	}
	select {
	case <-g.ended:
		return &collective.Error{Op: op, Err: g.why}
	default:
		return nil
	}
}

var errClosed = fault.New(collective.ErrClosed, nil, "the Group is closed")

// aborted returns why a group has ended when this rank aborts it. A cause that is
// a lost peer or an ended context is what its calls were already reporting.
func aborted(rank int, cause error) error {
	f := fault.Aborted(rank, cause.Error())
	for _, kind := range [...]error{collective.ErrPeerLost, context.Canceled, context.DeadlineExceeded} {
		if errors.Is(cause, kind) {
			f = f.Also(kind)
		}
	}
	return f
}

// crash returns the error for a function that panicked with v, or that called
// runtime.Goexit if v is nil.
func crash(rank int, v any) error {
	err := fmt.Errorf("rank %d called runtime.Goexit", rank)
	if v != nil {
		err = fmt.Errorf("rank %d panicked: %v\n\n%s", rank, v, debug.Stack())
	}
	return &collective.Error{Op: "start", Ranks: []int{rank}, Err: err}
}
