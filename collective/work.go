package collective

import (
	"cmp"
	"context"

	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/internal/queue"
)

// Work is an operation that runs in the background. It finishes whether or not
// anyone waits for it.
type Work queue.Work

func failedWork(err error) *Work { return (*Work)(queue.NewWork().Finish(err)) }

// Wait returns the operation's error once it has finished. Until then the
// operation owns its buffers.
func (w *Work) Wait() error { return (*queue.Work)(w).Wait() }

// Done returns a channel that is closed when the operation has finished.
func (w *Work) Done() <-chan struct{} { return (*queue.Work)(w).Done() }

// WaitAll waits for all the works, even after an error, and returns the first
// error in argument order. It skips any that are nil.
func WaitAll(works ...*Work) error {
	var first error
	for _, w := range works {
		if w != nil {
			first = cmp.Or(first, w.Wait())
		}
	}
	return first
}

// Start runs f in the background, after the functions of earlier Starts. Its
// collectives take their place in c's order now: a later collective on c first
// waits for f. f makes them on the Comm that it is given, which refuses them once f has
// returned. On c itself they would wait for f: they get [ErrInvalid] with f's context, and
// time out with any other.
//
// If f panics or fails, c is aborted, because its next call would otherwise be
// paired with its peers' previous one. The exception is the [ErrMismatch] or
// [ErrInvalid] of a collective, which every rank gets. If c is broken or closed,
// or ctx ends, before f's turn, f does not run.
func (c *Comm) Start(ctx context.Context, f func(context.Context, *Comm) error) *Work {
	if c == nil {
		return failedWork(nilComm("start"))
	}
	return (*Work)(c.engine().Start(ctx, func(ctx context.Context, lent *engine.Comm) error { return f(ctx, (*Comm)(lent)) }))
}
