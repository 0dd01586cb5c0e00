package queue

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// countingOwner counts the calls that are in Await, each of which would be polling a group.
type countingOwner struct {
	Owner
	waiting atomic.Int32
	broken  context.Context
}

func (o *countingOwner) Rank() int { return 0 }

func (o *countingOwner) Await(ctx context.Context, _ string, earlier *Work) error {
	o.waiting.Add(1)
	defer o.waiting.Add(-1)
	if earlier != nil {
		select {
		case <-earlier.Done():
		case <-ctx.Done():
		case <-o.broken.Done():
		}
	}
	return errors.Join(ctx.Err(), o.broken.Err())
}

// A gated is a Start whose function returns once its gate is closed.
type gated struct {
	*Work
	gate chan struct{}
}

func startGated(ctx context.Context, q *Queue, o Owner) gated {
	gate := make(chan struct{})
	return gated{q.Start(ctx, o, new(Queue), func(context.Context) error { <-gate; return nil }, func() {}), gate}
}

func TestTwoStartsWatchForAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timed, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		q, o := new(Queue), &countingOwner{broken: t.Context()}
		works := make([]gated, 2000)
		for i := range works {
			works[i] = startGated([]context.Context{t.Context(), timed}[i%3%2], q, o)
		}
		for i, w := range works {
			synctest.Wait()
			if n := o.waiting.Load(); n > 2 || n < 2 && i < len(works)-3 || w.Finished() {
				t.Fatalf("while Start %d runs, %d are watching, want one with a deadline and one without", i, n)
			}
			close(w.gate)
		}
	})
}

func TestQueuedStartsEndWithoutTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken, breakGroup := context.WithCancel(t.Context())
		own, cancel := context.WithCancel(t.Context())
		q, o := new(Queue), &countingOwner{broken: broken}
		stuck := startGated(t.Context(), q, o)
		defer close(stuck.gate)
		synctest.Wait()
		var last gated
		for range 10 {
			last = startGated(t.Context(), q, o)
		}
		cancelled := startGated(own, q, o)
		cancel()
		if err := cancelled.Wait(); !errors.Is(err, context.Canceled) {
			t.Errorf("the Start whose context ended got %v", err)
		}
		breakGroup()
		if err := last.Wait(); !errors.Is(err, context.Canceled) {
			t.Errorf("the last Start of a broken group got %v", err)
		}
	})
}
