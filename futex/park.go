package futex

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// lot does for goroutines what the kernel's futex table does for threads.
var lot = struct {
	sync.Mutex
	queues map[*atomic.Uint32]*queue
}{queues: map[*atomic.Uint32]*queue{}}

type queue struct {
	woken  chan struct{}
	parked int
}

// park blocks while *word is old, until unpark, the end of ctx or timeout.
func park(ctx context.Context, word *atomic.Uint32, old uint32, timeout time.Duration) {
	lot.Lock()
	if word.Load() != old {
		lot.Unlock()
		return
	}
	q := lot.queues[word]
	if q == nil {
		q = &queue{woken: make(chan struct{})}
		lot.queues[word] = q
	}
	q.parked++
	lot.Unlock()

	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case <-q.woken:
		return
	case <-ctx.Done():
	case <-timer.C:
	}

	lot.Lock()
	defer lot.Unlock()
	if q.parked--; q.parked == 0 && lot.queues[word] == q {
		delete(lot.queues, word)
	}
}

func unpark(word *atomic.Uint32) {
	lot.Lock()
	defer lot.Unlock()
	if q := lot.queues[word]; q != nil {
		delete(lot.queues, word)
		close(q.woken)
	}
}
