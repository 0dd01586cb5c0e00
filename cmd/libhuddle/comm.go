//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
	"unsafe"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/internal/queue"
)

var comms table[collective.Comm]

// on runs the body of an exported function on a comm.
func on(id C.uintptr_t, f func(*collective.Comm) error) C.huddle_status {
	held.Load().launch()
	c := comms.get(id)
	switch {
	case c != nil:
		return guard(c, f)
	case id == 0:
		return answer(func() error { return invalid("the comm is null") })
	}
	return answer(func() error { return fmt.Errorf("huddle: %w", collective.ErrClosed) })
}

// form runs a call that waits for other ranks and makes a comm, unless that is nil.
func form(id C.uintptr_t, out *C.uintptr_t, f func(context.Context, *collective.Comm) (*collective.Comm, error)) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		ctx := pollerFor(0)
		defer ctx.release()
		made, err := f(ctx, c)
		if made != nil {
			*out = comms.add(made)
		}
		return err
	})
}

// duration rounds away from zero, which has a meaning of its own.
func duration(seconds C.double) time.Duration {
	const century = 100 * 365 * 24 * 3600
	if !(seconds >= 0) {
		return -1
	}
	return time.Duration(math.Ceil(min(float64(seconds), century) * 1e9))
}

// timeoutOf converts a timeout as huddle_config has it to a group's, where 0 is none.
func timeoutOf(seconds C.double) time.Duration {
	if seconds == 0 {
		return group.DefaultTimeout
	}
	return max(duration(seconds), 0)
}

//export goJoin
func goJoin(config *C.huddle_config, out *C.uintptr_t) C.huddle_status {
	return answer(func() error {
		C.protect_handlers()
		if err := refreshEnvironment(); err != nil {
			return err
		}
		// A join sleeps without looking at its context. So it runs on another goroutine, and
		// the caller's thread is free to ask whether it has been interrupted.
		ctx, cancel := context.WithCancelCause(context.Background())
		w := queue.NewWork()
		go func() {
			c, err := join(ctx, config)
			if err == nil {
				*out = comms.add(c)
			}
			w.Finish(err)
		}()
		_, _ = firstToEnd([]*collective.Work{(*collective.Work)(w)}, -1)
		cancel(errInterrupted)
		return w.Wait()
	})
}

func join(ctx context.Context, config *C.huddle_config) (*collective.Comm, error) {
	if config == nil {
		return collective.JoinEnv(ctx)
	}
	return collective.Join(ctx, collective.Config{
		Name: C.GoString(config.name), Rank: int(config.rank), Size: int(config.size),
		Timeout: duration(config.timeout), Dir: C.GoString(config.dir),
	})
}

// ask returns -1 if there is no such comm.
func ask(id C.uintptr_t, f func(*collective.Comm) int) C.int {
	n := -1
	guard(comms.get(id), func(c *collective.Comm) error {
		if c != nil {
			n = f(c)
		}
		return nil
	})
	return C.int(n)
}

//export goRank
func goRank(id C.uintptr_t) C.int { return ask(id, (*collective.Comm).Rank) }

//export goSize
func goSize(id C.uintptr_t) C.int { return ask(id, (*collective.Comm).Size) }

//export goOrigin
func goOrigin(id C.uintptr_t, rank C.int) C.int {
	return ask(id, func(c *collective.Comm) int { return c.Origin(int(rank)) })
}

//export goSplit
func goSplit(id C.uintptr_t, color, key C.int, out *C.uintptr_t) C.huddle_status {
	return form(id, out, func(ctx context.Context, c *collective.Comm) (*collective.Comm, error) {
		return c.Split(ctx, int(color), int(key))
	})
}

//export goShrink
func goShrink(id C.uintptr_t, out *C.uintptr_t) C.huddle_status {
	return form(id, out, func(ctx context.Context, c *collective.Comm) (*collective.Comm, error) { return c.Shrink(ctx) })
}

//export goAbort
func goAbort(id C.uintptr_t, cause *C.char) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		var err error
		if cause != nil {
			err = errors.New(C.GoString(cause))
		}
		c.Abort(err)
		return nil
	})
}

//export goClose
func goClose(id C.uintptr_t) C.huddle_status {
	return answer(func() error { return comms.take(id).Close() })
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
	return C.size_t(max(0, ask(id, func(c *collective.Comm) int {
		lost := (*engine.Comm)(c).Lost()
		stored := unsafe.Slice(ranks, min(most, C.size_t(len(lost))))
		for i := range stored {
			stored[i] = C.int(lost[i])
		}
		return len(lost)
	})))
}
