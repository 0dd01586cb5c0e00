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

	"github.com/huddle/huddle/collective"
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

// addComm returns the handle for a new comm, or 0 for nil.
func addComm(c *collective.Comm, err error) (C.uintptr_t, error) {
	if c == nil {
		return 0, err
	}
	return comms.add(c), nil
}

// duration rounds away from zero, which has a meaning of its own.
func duration(seconds C.double) time.Duration {
	const century = 100 * 365 * 24 * 3600
	if !(seconds >= 0) {
		return -1
	}
	return time.Duration(math.Ceil(min(float64(seconds), century) * 1e9))
}

//export goJoin
func goJoin(config *C.huddle_config, out *C.uintptr_t) C.huddle_status {
	join := func() (C.uintptr_t, error) {
		C.protect_handlers()
		if err := refreshEnvironment(); err != nil {
			return 0, err
		}
		return addComm(inBackground(func(ctx context.Context) (*collective.Comm, error) { return joinWith(ctx, config) }))
	}
	return answer(func() error { return result(out, join) })
}

func joinWith(ctx context.Context, config *C.huddle_config) (*collective.Comm, error) {
	switch {
	case config == nil:
		return collective.JoinEnv(ctx)
	case config.struct_size == 0:
		return nil, invalid("the config lacks its struct_size, or sets a field that this library does not have")
	}
	return collective.Join(ctx, collective.Config{
		Name: C.GoString(config.name), Rank: int(config.rank), Size: int(config.size),
		Timeout: duration(config.timeout), Dir: C.GoString(config.dir),
	})
}

// ask returns -1 if there is no such comm.
func ask(id C.uintptr_t, f func(*collective.Comm) int) C.int {
	n := -1
	if c := comms.get(id); c != nil {
		guard(c, func(*collective.Comm) error { n = f(c); return nil })
	}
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
	return on(id, func(c *collective.Comm) error {
		if out == nil {
			return refuse(c, "huddle_split's pointer for the result is null")
		}
		ctx := pollerFor(0)
		defer ctx.release()
		return result(out, func() (C.uintptr_t, error) { return addComm(c.Split(ctx, int(color), int(key))) })
	})
}

//export goShrink
func goShrink(id C.uintptr_t, out *C.uintptr_t) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		ctx := pollerFor(0)
		defer ctx.release()
		return result(out, func() (C.uintptr_t, error) { return addComm(c.Shrink(ctx)) })
	})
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
func goClose(id C.uintptr_t) C.huddle_status { return answer(comms.take(id).Close) }
