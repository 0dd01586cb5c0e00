//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"unsafe"

	"github.com/huddle/huddle/collective"
)

var paths = map[string]C.huddle_path{"inline": C.HUDDLE_INLINE, "staged": C.HUDDLE_STAGED, "direct": C.HUDDLE_DIRECT}

//export goStats
func goStats(id C.uintptr_t, out *C.huddle_stats) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		s := c.Stats()
		out.calls, out.bytes, out.staged_bytes = C.int64_t(s.Total.Calls), C.int64_t(s.Total.Bytes), C.int64_t(s.Total.StagedBytes)
		out.waited, out.path = C.double(s.Total.Waited.Seconds()), paths[s.Path]
		return nil
	})
}

//export goWaitedFor
func goWaitedFor(id C.uintptr_t, seconds *C.double, count C.size_t) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		waited := c.WaitedFor()
		out := unsafe.Slice(seconds, min(count, C.size_t(len(waited))))
		for r := range out {
			out[r] = C.double(waited[r].Seconds())
		}
		return nil
	})
}
