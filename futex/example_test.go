package futex_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/huddle/huddle/futex"
)

// One side changes a word and rings; the other waits for the change. With
// futex.Processes, the word and the bell can be in shared memory.
func Example() {
	var (
		answer atomic.Uint32
		bell   futex.Bell
	)
	go func() {
		answer.Store(42)
		bell.Ring(futex.Goroutines)
	}()

	w := futex.Waiter{Scope: futex.Goroutines}
	err := w.Wait(context.Background(), &bell, func() bool { return answer.Load() != 0 })
	fmt.Println(answer.Load(), err)
	// Output: 42 <nil>
}

func ExampleBarrier() {
	const parties = 3
	var (
		barrier futex.Barrier
		values  [parties]int
		wg      sync.WaitGroup
	)
	for i := range parties {
		wg.Go(func() {
			w := futex.Waiter{Scope: futex.Goroutines}
			values[i] = i + 1
			if err := barrier.Wait(context.Background(), &w, parties); err == nil && i == 0 {
				fmt.Println(values)
			}
		})
	}
	wg.Wait()
	// Output: [1 2 3]
}
