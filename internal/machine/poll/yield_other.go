//go:build !linux

package poll

import "runtime"

func yieldThread() { runtime.Gosched() }
