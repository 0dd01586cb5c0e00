//go:build !linux

package futex

import (
	"sync/atomic"
	"time"
)

func kernelWait(word *atomic.Uint32, old uint32, timeout time.Duration) {
	for start := time.Now(); word.Load() == old && time.Since(start) < timeout; {
		time.Sleep(time.Millisecond)
	}
}

func kernelWake(*atomic.Uint32) {}
