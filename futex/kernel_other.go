//go:build !linux

package futex

import (
	"runtime"
	"sync/atomic"
	"time"
)

func kernelWait(word *atomic.Uint32, old uint32, timeout time.Duration) {
	for end := now() + timeout; word.Load() == old && now() < end; {
		time.Sleep(time.Millisecond)
	}
}

func kernelWake(*atomic.Uint32) {}

func kernelYield() { runtime.Gosched() }
