package world_test

import (
	"context"
	"errors"
	"math"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/world"
)

func second[A any](_ A, err error) error               { return err }
func third[A any](_ A, _ world.Stats, err error) error { return err }

// wantError checks an error's type, its text and, unless that is nil, its kind.
func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if _, ok := errors.AsType[*collective.Error](err); !ok || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v; want %v with %q", err, kind, text)
	}
}

// tally has every rank contribute value to a sum, and checks the result.
func tally(ctx context.Context, w *world.World, value int) error {
	bufs := clone(everywhere(everywhere(value, 300), w.Size()))
	if _, err := world.AllReduce(ctx, w, bufs, collective.Sum); err != nil {
		return err
	}
	if !equal(bufs, everywhere(everywhere(value*w.Size(), 300), w.Size())) {
		return errors.New("wrong sum")
	}
	return nil
}

func wantUsable(t *testing.T, w *world.World) {
	t.Helper()
	if err := tally(t.Context(), w, 7); err != nil {
		t.Errorf("afterwards: %v", err)
	}
}

// noLeaks fails the test if it ends with more goroutines than it began with.
func noLeaks(t *testing.T) {
	before := runtime.NumGoroutine()
	t.Cleanup(func() {
		for limit := time.Now().Add(time.Minute); runtime.NumGoroutine() > before; time.Sleep(time.Millisecond) {
			if time.Now().After(limit) {
				t.Fatalf("%d goroutines have become %d", before, runtime.NumGoroutine())
			}
		}
	})
}

func TestBadArguments(t *testing.T) {
	noLeaks(t)
	ctx, w, sum := t.Context(), newWorld(t, 2), collective.Sum
	row := []int{1, 2, 3, 4, 5, 6}
	bufs, uneven := [][]int{row[:3], row[3:]}, [][]int{row[:3], row[3:5]}
	for _, c := range []struct {
		text string
		call func() error
	}{
		{"size 0", func() error { return second(world.New(0)) }},
		{"size 513", func() error { return second(world.New(513)) }},
		{"0 lengths for 2 ranks", func() error { return second(world.Make[int](w)) }},
		{"3 lengths for 2 ranks", func() error { return second(world.Make[int](w, 1, 2, 3)) }},
		{"rank 1 has length -1", func() error { return second(world.Make[int](w, 1, -1)) }},
		{"no machine can hold", func() error { return second(world.Make[int](w, math.MaxInt)) }},
		{"0 entries for 2 ranks", func() error { return second(world.AllReduce[int](ctx, w, nil, sum)) }},
		{"1 entries for 2 ranks", func() error { return third(world.AllGather(ctx, w, bufs[:1])) }},
		{"1 entries for 2 ranks", func() error { return third(world.Gather(ctx, w, bufs[:1], 0)) }},
		{"1 entries for 2 ranks", func() error { return third(world.AllToAllV(ctx, w, bufs[:1], nil)) }},
		{"rank 1 has 2", func() error { return second(world.AllReduce(ctx, w, uneven, sum)) }},
		{"rank 1 has 2", func() error { return third(world.Reduce(ctx, w, uneven, sum, 0)) }},
		{"rank 1 has 2", func() error { return third(world.ReduceScatter(ctx, w, uneven, sum)) }},
		{"rank 1 has 2", func() error { return third(world.AllToAll(ctx, w, uneven)) }},
		{"do not divide", func() error { return third(world.AllToAll(ctx, w, bufs)) }},
		{"overlaps one of rank 1's", func() error { return second(world.AllReduce(ctx, w, [][]int{row, row}, sum)) }},
		{"overlaps one of rank 1's", func() error { return second(world.AllReduce(ctx, w, [][]int{row[2:5], row[:3]}, sum)) }},
		{"mean", func() error { return second(world.AllReduce(ctx, w, bufs, collective.Mean)) }},
		{"operator", func() error { return second(world.AllReduce(ctx, w, bufs, 0)) }},
		{"combine is nil", func() error { return second(world.AllReduceFunc(ctx, w, bufs, nil)) }},
		{"combine is nil", func() error { return third(world.ReduceFunc(ctx, w, bufs, nil, 0)) }},
		{"combine is nil", func() error { return third(world.ReduceScatterFunc(ctx, w, bufs, nil)) }},
		{"holds pointers", func() error { return third(world.Broadcast(ctx, w, []string{"a"}, 0)) }},
		{"root 2 is not a rank", func() error { return third(world.Reduce(ctx, w, bufs, sum, 2)) }},
		{"root -1 is not a rank", func() error { return third(world.Gather(ctx, w, bufs, -1)) }},
		{"root 2 is not a rank", func() error { return third(world.Broadcast(ctx, w, row, 2)) }},
		{"root -1 is not a rank", func() error { return third(world.Scatter(ctx, w, row, -1)) }},
		{"sendCounts has 0 entries", func() error { return third(world.AllToAllV(ctx, w, bufs, nil)) }},
		{"sendCounts[1] has 1 entries", func() error { return third(world.AllToAllV(ctx, w, bufs, [][]int{{1, 2}, {3}})) }},
		{"sendCounts[1][0] is -1", func() error { return third(world.AllToAllV(ctx, w, bufs, [][]int{{1, 2}, {-1, 4}})) }},
		{"2 of its 3 elements left", func() error { return third(world.AllToAllV(ctx, w, bufs, [][]int{{1, math.MaxInt}, {3, 0}})) }},
		{"sendCounts[1] adds up to 2", func() error { return third(world.AllToAllV(ctx, w, bufs, [][]int{{1, 2}, {1, 1}})) }},
		{"dst has 2 elements", func() error { return second(world.SendRecv(ctx, w, uneven[1], uneven[0], 0, 1, 0)) }},
		{"overlap", func() error { return second(world.SendRecv(ctx, w, row[1:], row[:5], 0, 1, 0)) }},
		{"from 2 is not a rank", func() error { return second(world.SendRecv(ctx, w, bufs[1], bufs[0], 2, 1, 0)) }},
		{"to -1 is not a rank", func() error { return second(world.SendRecv(ctx, w, bufs[1], bufs[0], 0, -1, 0)) }},
		{"tag -1", func() error { return second(world.SendRecv(ctx, w, bufs[1], bufs[0], 0, 1, -1)) }},
		// The receiver accepts this tag, and would wait for ever.
		{"tag", func() error { return second(world.SendRecv(ctx, w, bufs[0], bufs[1], 1, 0, collective.AnyTag)) }},
	} {
		wantError(t, c.call(), collective.ErrInvalid, c.text)
		if !equal(bufs, [][]int{{1, 2, 3}, {4, 5, 6}}) {
			t.Fatalf("%s: the buffers have become %v", c.text, bufs)
		}
		wantUsable(t, w)
	}
}

func TestCombineCannotUseItsOwnWorld(t *testing.T) {
	ctx, w, other := t.Context(), newWorld(t, 2), newWorld(t, 2)
	bufs := func() [][]int { return [][]int{{1, 2}, {3, 4}} }
	var calls atomic.Int32
	direct := func(_, _ []int) {
		calls.Add(1)
		if _, err := world.AllReduce(ctx, w, bufs(), collective.Sum); !errors.Is(err, collective.ErrInvalid) {
			t.Errorf("on its own World: %v", err)
		}
	}
	throughOther := func(_, _ []int) {
		if _, err := world.AllReduceFunc(ctx, other, bufs(), direct); err != nil {
			t.Errorf("on another World: %v", err)
		}
	}
	for _, combine := range []func(acc, next []int){direct, throughOther} {
		for i, call := range []func() error{
			func() error { return second(world.AllReduceFunc(ctx, w, bufs(), combine)) },
			func() error { return third(world.ReduceFunc(ctx, w, bufs(), combine, 1)) },
			func() error { return third(world.ReduceScatterFunc(ctx, w, bufs(), combine)) },
		} {
			if err := call(); err != nil || calls.Swap(0) == 0 {
				t.Errorf("call %d failed, or never combined: %v", i, err)
			}
		}
	}
	wantUsable(t, w)
}

// Rank 0's own buffer is good, and it may hear of the others' before they return.
func TestOverlapAmongLaterRanks(t *testing.T) {
	w := newWorld(t, 3)
	for i := range 200 {
		n := []int{1, 5000}[i%2]
		row := everywhere(1, 3*n)
		_, err := world.AllReduce(t.Context(), w, [][]int{row[:n], row[n:][:n], row[2*n-1:][:n]}, collective.Sum)
		wantError(t, err, collective.ErrInvalid, "overlaps one of rank 2's")
		if !equal([][]int{row}, [][]int{everywhere(1, 3*n)}) {
			t.Fatal("the buffers have changed")
		}
	}
}

func TestMakeBeyondMemory(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("memory limits are known only on Linux")
	}
	wantError(t, second(world.Make[[1 << 20]byte](newWorld(t, 2), 1<<24)), nil, "do not fit")
}

// everyCall returns the error of each operation, given good arguments for 2 ranks.
func everyCall(ctx context.Context, w *world.World) []error {
	bufs, sum := [][]float32{{1, 2}, {3, 4}}, collective.Sum
	devices := []world.DeviceBuffer[float32]{&card{bufs[0]}, &card{bufs[1]}}
	return []error{
		second(world.AllReduce(ctx, w, bufs, sum)),
		second(world.AllReduceFunc(ctx, w, bufs, add)),
		third(world.Reduce(ctx, w, bufs, sum, 0)),
		third(world.ReduceFunc(ctx, w, bufs, add, 0)),
		third(world.ReduceScatter(ctx, w, bufs, sum)),
		third(world.ReduceScatterFunc(ctx, w, bufs, add)),
		third(world.Broadcast(ctx, w, bufs[0], 0)),
		third(world.AllGather(ctx, w, bufs)),
		third(world.Gather(ctx, w, bufs, 0)),
		third(world.Scatter(ctx, w, bufs[0], 0)),
		third(world.AllToAll(ctx, w, bufs)),
		third(world.AllToAllV(ctx, w, bufs, [][]int{{1, 1}, {1, 1}})),
		second(world.SendRecv(ctx, w, bufs[1], bufs[0], 0, 1, 0)),
		third(world.Download(ctx, w, devices)),
		second(world.Upload(ctx, w, devices, bufs)),
	}
}

func TestWorldThatIsNotOpen(t *testing.T) {
	closed := newWorld(t, 2)
	for w, kind := range map[*world.World]error{nil: collective.ErrInvalid, {}: collective.ErrInvalid, closed: collective.ErrClosed} {
		if err := errors.Join(w.Close(), w.Close()); err != nil {
			t.Error(err)
		}
		for _, err := range append(everyCall(t.Context(), w), second(world.Make[int](w, 1))) {
			wantError(t, err, kind, "the World is")
		}
	}
}

func TestCancelledBeforehand(t *testing.T) {
	w := newWorld(t, 2)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, err := range everyCall(ctx, w) {
		wantError(t, err, context.Canceled, "")
	}
	if err := errors.Join(everyCall(t.Context(), w)...); err != nil {
		t.Error(err)
	}
}

// interrupt runs an allreduce of n elements in which one rank calls do.
func interrupt(ctx context.Context, w *world.World, n int, do func()) error {
	var done atomic.Bool
	bufs := clone(everywhere(make([]int, n), w.Size()))
	_, err := world.AllReduceFunc(ctx, w, bufs, func(_, _ []int) {
		if !done.Swap(true) {
			do()
		}
	})
	clear(bufs[0]) // The race detector reports any rank that is still at work.
	return err
}

func TestFunctionThatDoesNotReturn(t *testing.T) {
	noLeaks(t)
	w := newWorld(t, 3)
	for _, n := range []int{1, 50_000} {
		wantError(t, interrupt(t.Context(), w, n, func() { panic("boom") }), nil, "panicked: boom")
		wantUsable(t, w)
		wantError(t, interrupt(t.Context(), w, n, runtime.Goexit), nil, "called runtime.Goexit")
		wantUsable(t, w)
	}
}

func TestCancelledMidway(t *testing.T) {
	noLeaks(t)
	w := newWorld(t, 3)
	ctx, cancel := context.WithCancel(t.Context())
	wantError(t, interrupt(ctx, w, 50_000, cancel), context.Canceled, "allreduce: context canceled")
	wantUsable(t, w)
}

// tallyBeside is tally by another goroutine, which must wait for its turn.
func tallyBeside(ctx context.Context, w *world.World) error {
	result := make(chan error)
	go func() { result <- tally(ctx, w, 1) }()
	return <-result
}

func TestWaitingForATurnEndsWithTheContext(t *testing.T) {
	w := newWorld(t, 2)
	err := interrupt(t.Context(), w, 1, func() {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		wantError(t, tallyBeside(ctx, w), context.DeadlineExceeded, "")
	})
	if err != nil {
		t.Errorf("the call whose turn it was: %v", err)
	}
}

func TestCloseEndsRunningAndWaitingCalls(t *testing.T) {
	noLeaks(t)
	w := newWorld(t, 3)
	err := interrupt(t.Context(), w, 50_000, func() {
		time.AfterFunc(10*time.Millisecond, func() { w.Close() })
		wantError(t, tallyBeside(t.Context(), w), collective.ErrClosed, "")
		w.Close() // The other Close may not have reached this rank yet.
	})
	wantError(t, err, collective.ErrClosed, "the World is closed")
}

func TestConcurrentCallers(t *testing.T) {
	noLeaks(t)
	ctx, w := t.Context(), newWorld(t, 3)
	var wg sync.WaitGroup
	var calls atomic.Int64
	for caller := range 6 {
		wg.Go(func() {
			for {
				if calls.Add(1) == 200 {
					w.Close()
					return
				}
				if caller == 0 { // Its failures must not reach the others.
					wantError(t, interrupt(ctx, w, 1000, func() { panic("boom") }), nil, "")
				}
				if err := tally(ctx, w, caller); err != nil {
					wantError(t, err, collective.ErrClosed, "")
					return
				}
			}
		})
	}
	wg.Wait()
}
