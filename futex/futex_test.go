package futex

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func eachScope(t *testing.T, f func(*testing.T, Scope)) {
	t.Run("processes", func(t *testing.T) { f(t, Processes) })
	t.Run("goroutines", func(t *testing.T) { f(t, Goroutines) })
}

func hangGuard(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func TestBarrierHoldsEveryRound(t *testing.T) {
	eachScope(t, func(t *testing.T, scope Scope) {
		const parties, rounds = 5, 300
		var (
			b       Barrier
			arrived atomic.Int64
			wg      sync.WaitGroup
		)
		b.state.Store((math.MaxUint32 - rounds/2) << 32)
		ctx := hangGuard(t)
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		for range parties {
			wg.Go(func() {
				w := Waiter{Scope: scope, Crowd: parties}
				for round := range int64(rounds) {
					arrived.Add(1)
					// Every third round, a party gives up once before it waits in earnest.
					if round%3 != 0 || b.Wait(cancelled, &w, parties) != nil {
						if err := b.Wait(ctx, &w, parties); err != nil {
							t.Error(err)
							return
						}
					}
					if n := arrived.Load(); n < (round+1)*parties || n >= (round+2)*parties {
						t.Errorf("round %d ended after %d arrivals", round, n)
					}
				}
			})
		}
		wg.Wait()
	})
}

// Two sides take turns and do nothing but sleep, so one lost wake-up is a hang.
func TestNoWakeIsLost(t *testing.T) {
	eachScope(t, func(t *testing.T, scope Scope) {
		var (
			turn atomic.Uint32
			bell Bell
			wg   sync.WaitGroup
		)
		bell.word.Store(math.MaxUint32 - 101)
		ctx := hangGuard(t)
		for side := range uint32(2) {
			wg.Go(func() {
				w := Waiter{Scope: scope}
				for mine := side; mine < 1000; mine += 2 {
					ready := func() bool { return turn.Load() == mine }
					for !ready() && ctx.Err() == nil {
						w.Sleep(ctx, &bell, time.Hour, ready)
					}
					turn.Add(1)
					bell.Ring(scope)
				}
			})
		}
		wg.Wait()
		if ctx.Err() != nil {
			t.Fatal("a sleeper was not woken")
		}
	})
}

func TestContextEndsSleep(t *testing.T) {
	eachScope(t, func(t *testing.T, scope Scope) {
		var bell Bell
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			for !bell.Armed() {
				time.Sleep(time.Millisecond)
			}
			cancel()
		}()
		w := Waiter{Scope: scope}
		if err := w.Wait(ctx, &bell, func() bool { return false }); !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestSleepTimesOutAndLeavesNothing(t *testing.T) {
	eachScope(t, func(t *testing.T, scope Scope) {
		var bell Bell
		w := Waiter{Scope: scope}
		if w.Sleep(t.Context(), &bell, time.Hour, func() bool { return true }) {
			t.Error("slept although ready")
		}
		if !w.Sleep(t.Context(), &bell, time.Millisecond, func() bool { return false }) {
			t.Error("did not sleep")
		}
		lot.Lock()
		defer lot.Unlock()
		if lot.queues[&bell.word] != nil {
			t.Error("the bell is still in the parking lot")
		}
	})
}

func TestPollDoesNotAllocate(t *testing.T) {
	w := Waiter{Scope: Processes}
	if n := testing.AllocsPerRun(5, func() { w.Poll(func() bool { return false }) }); n != 0 {
		t.Fatalf("%v allocations", n)
	}
}
