package ddp

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/core/fault"
)

// Step runs one backward pass on each rank, and leaves every gradient as the mean
// over all ranks' samples. It returns how many those are.
//
// backward sets each gradient to its sum, not its mean, over this rank's n samples.
// It may call ready(i) once grads[i] is final, in any order and from any goroutine.
// That hands the gradient over until Step returns: buckets whose
// gradients are all ready are reduced in the background, in an order that is the same
// on every rank. Whatever is left is reduced when backward returns. If the gradients
// are done already, backward may be nil. If it calls collectives of its own, give it
// a Group from [tensor.Group.Dup].
//
// Gradients that are or travel in a 16-bit type may round twice.
//
// n may be 0, and this rank's gradients then count as zeros whatever they hold. So
// a rank that has run out of data goes on calling Step with 0, and applying the
// result, until the total is 0: then all have run out, and the gradients are zeros.
//
// If backward fails or panics, or n or an index is bad, Step fails on every rank.
// The others get [collective.ErrMismatch] with the reason. The gradients are then
// undefined, but the Reducer still works. A panic goes on once the peers have been told.
func (r *Reducer) Step(ctx context.Context, n int, backward func(ready func(i int)) error) (total int, err error) {
	s := &step{r: r, n: n, done: make([]bool, len(r.bucketOf)), missing: make([]int, len(r.buckets))}
	for b := range r.buckets {
		s.missing[b] = len(r.buckets[b].grads)
	}
	err = r.run(ctx, func(ctx context.Context) error {
		s.ctx = ctx
		switch {
		case n < 0 || n > math.MaxInt/r.g.Size():
			s.bad = fmt.Errorf("a rank cannot have %d samples", n)
		case r.integer != "":
			s.bad = fmt.Errorf("%s, and integers have no mean; use Reduce", r.integer)
		case backward != nil:
			s.run(backward)
		}
		return s.finish()
	})
	if err != nil {
		return 0, stepError(err)
	}
	return int(s.total[0]), nil
}

// stepError leads with the peers that could not complete the step, if there are any.
// They say so with an invalid call, which a backend reports as a disagreement.
func stepError(err error) error {
	if e, ok := errors.AsType[*collective.Error](err); ok && fault.Refused(err) && errors.Is(err, fault.ErrPeerInvalid) &&
		!errors.Is(err, collective.ErrInvalid) {
		return fmt.Errorf("ddp: the step failed on %s: %w", fault.Names(e.Ranks), err)
	}
	return fmt.Errorf("ddp: step: %w", err)
}

// A step is a call of Step. Every rank makes the same calls in it: one to count
// the samples, and those of each bucket. The last bucket waits until backward has
// returned. So a rank whose backward fails, however late, has a call left, which it
// makes an invalid one. That fails on all ranks, and each then skips the rest.
type step struct {
	r   *Reducer
	ctx context.Context
	n   int

	mu      sync.Mutex
	done    []bool         // by gradient
	missing []int          // by bucket: how many of its gradients are not done
	works   []*tensor.Work // one for each bucket started so far
	bad     error          // why this rank cannot complete the step
	over    bool           // backward has returned

	// These belong to whichever bucket is being reduced, and those take turns.
	reduced int // buckets
	total   [1]int64
	failed  error
}

func (s *step) run(backward func(ready func(int)) error) {
	returned := false
	defer func() {
		if !returned {
			s.reject(errors.New("the backward pass panicked or called runtime.Goexit"))
			_ = s.finish() // The panic says more than this error would.
		}
	}()
	if err := backward(s.ready); err != nil {
		s.reject(fmt.Errorf("the backward pass failed: %w", err))
	}
	returned = true
}

func (s *step) reject(why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bad = why
}

func (s *step) ready(i int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.over || s.bad != nil:
	case i < 0 || i >= len(s.done):
		s.bad = fmt.Errorf("ready(%d) was called, but there are %d gradients", i, len(s.done))
	case s.done[i]:
		s.bad = fmt.Errorf("ready(%d) was called twice; call it only when the gradient is final", i)
	case s.r.bucketOf[i] >= 0:
		s.done[i] = true
		s.missing[s.r.bucketOf[i]]--
		for b := len(s.works); b < len(s.missing)-1 && s.missing[b] == 0; b++ {
			s.works = append(s.works, s.r.g.Start(s.ctx, func(ctx context.Context, g *tensor.Group) error {
				return s.reduce(ctx, g, b)
			}))
		}
	}
}

// reduce reduces bucket b, if all before it have been.
func (s *step) reduce(ctx context.Context, g *tensor.Group, b int) error {
	if s.failed != nil || s.reduced != b {
		return nil
	}
	if b == 0 {
		s.total[0] = int64(s.n)
		s.failed = g.Do(ctx, tensor.Call{Kind: tensor.AllReduce, Label: "samples", Dst: tensor.Of(s.total[:]), Op: collective.Sum})
	}
	if s.failed == nil {
		s.failed = s.r.buckets[b].average(ctx, g, s.n, int(s.total[0]))
	}
	s.reduced++
	return s.failed
}

// finish waits for the buckets that were started, and reduces the rest.
func (s *step) finish() error {
	s.mu.Lock()
	s.over = true
	s.mu.Unlock()

	g := s.r.g
	err := collective.WaitAll(s.works...)
	switch {
	case s.failed != nil:
		return errors.Join(s.bad, s.failed)
	case err != nil: // A bucket was not even tried, so the ranks are out of step.
		g.Abort(err)
		return errors.Join(s.bad, err)
	case s.bad != nil:
		return g.Do(s.ctx, tensor.Call{Kind: tensor.AllReduce, Invalid: s.bad})
	}
	for b := len(s.works); b < len(s.missing) && err == nil; b++ {
		err = s.reduce(s.ctx, g, b)
	}
	return err
}
