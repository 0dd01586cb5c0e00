//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"context"
	"time"
	"unsafe"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/engine"
)

// timeoutOf converts a timeout as huddle_config has it to a group's, where 0 is none.
func timeoutOf(seconds C.double) time.Duration {
	if seconds == 0 {
		return group.DefaultTimeout
	}
	return max(duration(seconds), 0)
}

//export goGroup
func goGroup(id C.uintptr_t, origins *C.int, count C.size_t, name *C.char, timeout C.double, out *C.uintptr_t) C.huddle_status {
	return form(id, out, func(ctx context.Context, c *collective.Comm) (*collective.Comm, error) {
		if origins == nil || count > layout.MaxRanks {
			return nil, invalid("huddle_group needs between 1 and %d origins", layout.MaxRanks)
		}
		members := make([]int, count)
		for i, origin := range unsafe.Slice(origins, count) {
			members[i] = int(origin)
		}
		formed, err := (*engine.Comm)(c).Form(ctx, members, C.GoString(name), timeoutOf(timeout))
		return (*collective.Comm)(formed), err
	})
}

//export goSetTimeouts
func goSetTimeouts(id C.uintptr_t, collectives, messages C.double) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		(*engine.Comm)(c).Group().SetTimeouts(group.Timeouts{Collectives: timeoutOf(collectives), Messages: timeoutOf(messages)})
		return nil
	})
}

//export goLost
func goLost(id C.uintptr_t, ranks *C.int, most C.size_t) C.size_t {
	c := comms.get(id)
	if c == nil {
		return 0
	}
	lost := (*engine.Comm)(c).Lost()
	stored := unsafe.Slice(ranks, min(most, C.size_t(len(lost))))
	for i := range stored {
		stored[i] = C.int(lost[i])
	}
	return C.size_t(len(lost))
}
