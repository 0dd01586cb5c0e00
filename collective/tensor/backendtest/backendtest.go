// Package backendtest checks that an implementation of [tensor.Backend] keeps the
// rules that the interface states.
package backendtest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/huddle/huddle/collective/tensor"
)

// A check is one part of the suite, which every rank runs on a group of its own.
type check struct {
	name string
	run  func(*suite)
}

var checks = []check{
	{"split", (*suite).split},
	{"barrier", (*suite).barrier},
	{"operators", (*suite).operators},
	{"special values", (*suite).specialValues},
	{"same bits", (*suite).sameBits},
	{"collectives", (*suite).collectives},
	{"messages", (*suite).messages},
	{"wildcards", (*suite).wildcards},
	{"unfit messages", (*suite).unfitMessages},
	{"invalid calls", (*suite).invalidCalls},
	{"mismatched calls", (*suite).mismatchedCalls},
	{"ended context", (*suite).endedContext},
	{"deadline", (*suite).deadline},
	{"abort", (*suite).abort},
	{"abort behind a Start", (*suite).abortBehindStart},
	{"close", (*suite).close},
}

// limit is how long one check may take before it counts as hung.
const limit = 2 * time.Minute

// TestBackend tests a backend. Every rank of a group calls it with its own Backend,
// from a test or from a program that any launcher has started:
//
//	if err := backendtest.TestBackend(ctx, b); err != nil {
//		t.Fatal(err)
//	}
//
// Any size will do, but some rules only show with two ranks, and others with three.
// The checks run on groups split from b, some of which they break, so b is still
// open and usable when TestBackend succeeds. The backend has passed if it succeeds on
// all ranks. A rank that finds a fault aborts b, so that the others stop too.
//
// Sums are made of values that add up exactly, in any order.
func TestBackend(ctx context.Context, b tensor.Backend) error {
	for _, c := range checks {
		if err := catch(func() { run(ctx, b, c) }); err != nil {
			err = fmt.Errorf("backendtest: rank %d of %d: %s: %w", b.Rank(), b.Size(), c.name, err)
			b.Abort(err)
			return err
		}
	}
	return nil
}

// A suite is one rank's view of a check.
type suite struct {
	ctx        context.Context
	b          tensor.Backend // the group under test
	parent     tensor.Backend // the same ranks, for keeping in step when b is broken
	rank, size int
}

func run(ctx context.Context, parent tensor.Backend, c check) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	s := &suite{ctx: ctx, parent: parent, rank: parent.Rank(), size: parent.Size()}
	s.b = s.splitAs(parent, 0, 0, s.rank, s.size)
	err := catch(func() {
		c.run(s)
		s.meet()
	})
	if err != nil {
		s.b.Abort(err)
	}
	must(errors.Join(err, s.b.Close()))
}

// A failure is the panic that ends a check at its first fault, as FailNow ends a test.
type failure struct{ err error }

// catch returns the fault that ends f, if any.
func catch(f func()) (err error) {
	defer func() {
		switch v := recover().(type) {
		case nil:
		case failure:
			err = v.err
		default:
			panic(v)
		}
	}()
	f()
	return nil
}

func must(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func require(holds bool, format string, args ...any) {
	if !holds {
		must(fmt.Errorf(format, args...))
	}
}

// within runs f, and puts what in front of its fault.
func within(what string, f func()) {
	err := catch(f)
	require(err == nil, "%s: %w", what, err)
}

// expect checks that err is of the given kind, and that its text has the phrases.
func expect(what string, err, kind error, phrases ...string) {
	require(errors.Is(err, kind), "%s: got %q, want %q", what, fmt.Sprint(err), kind.Error())
	for _, p := range phrases {
		require(strings.Contains(err.Error(), p), "%s: the error %q does not mention %q", what, err.Error(), p)
	}
}

// inBackground runs f on a new goroutine, and returns a function that waits for it.
func inBackground(f func()) (wait func()) {
	done := make(chan error, 1)
	go func() { done <- catch(f) }()
	return func() { must(<-done) }
}

// splitAs splits b, and checks this rank's place in the new group.
func (s *suite) splitAs(b tensor.Backend, color, key, rank, size int) tensor.Backend {
	child, err := b.Split(s.ctx, color, key)
	require(err == nil, "calling Split: %w", err)
	require(child != nil, "for color %d, Split returned nil", color)
	if child.Rank() != rank || child.Size() != size {
		err = fmt.Errorf("after Split this is rank %d of %d, want %d of %d", child.Rank(), child.Size(), rank, size)
		child.Abort(err)
		must(errors.Join(err, child.Close()))
	}
	return child
}

var barrier = tensor.Call{Kind: tensor.Barrier}

// meet waits for all ranks, whatever has become of s.b.
func (s *suite) meet() { must(s.parent.Do(s.ctx, barrier)) }

// do makes a call that must succeed.
func (s *suite) do(b tensor.Backend, c tensor.Call) {
	err := b.Do(s.ctx, c)
	require(err == nil, "%v: %w", c, err)
}

// works checks that a group still gives right answers.
func (s *suite) works(b tensor.Backend) {
	n := b.Size()
	t := vector(tensor.Int64, 3, func(i int) float64 { return float64(b.Rank() + i) })
	s.do(b, sum(t))
	equal("a valid allreduce", t, vector(tensor.Int64, 3, func(i int) float64 { return float64(n*(n-1)/2 + n*i) }))
}
