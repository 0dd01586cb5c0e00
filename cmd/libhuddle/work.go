//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"context"
	"slices"
	"time"
	"unsafe"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/mail"
	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/internal/queue"
)

type work struct {
	*queue.Work
	message *mail.Status // of a message call

	body  func() // if it has been held
	since time.Time
}

var works table[work]

// begin is the body of a huddle_start function. What goes wrong once f has set the Work is
// that work's outcome.
func begin(id C.uintptr_t, out *C.uintptr_t, f func(*engine.Comm, *work) error) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		return result(out, func() (C.uintptr_t, error) {
			w := new(work)
			if err := f((*engine.Comm)(c), w); err != nil {
				return 0, err
			}
			return works.add(w), nil
		})
	})
}

//export goStartFunction
func goStartFunction(id C.uintptr_t, function C.callback, out *C.uintptr_t) C.huddle_status {
	if function.function == 0 || out == nil {
		return on(id, func(c *collective.Comm) error {
			if out != nil {
				*out = 0
			}
			return refuse(c, "huddle_start_function's function, or its pointer for the result, is null")
		})
	}
	return begin(id, out, func(c *engine.Comm, w *work) error {
		w.Work = c.Start(context.Background(), func(_ context.Context, lent *engine.Comm) error {
			handle := comms.add((*collective.Comm)(lent))
			defer comms.take(handle)
			C.call_function(function, id, handle)
			return nil
		})
		return nil
	})
}

var errNoWork = invalid("the work is null, or has been released")

//export goWait
func goWait(id C.uintptr_t, timeout C.double, message *C.huddle_message) C.huddle_status {
	return answer(func() error {
		w := works.get(id)
		if w == nil {
			return errNoWork
		}
		limit := duration(timeout)
		if limit < 0 && w.claim() {
			w.body()
		}
		if !w.endsWithin(limit) {
			return errPending
		}
		err := w.Wait()
		if w.message != nil {
			describeMessage(message, *w.message)
		}
		return err
	})
}

// endsWithin has no limit below 0, and also gives up if the thread is interrupted.
func (w *work) endsWithin(limit time.Duration) bool {
	if w.Finished() {
		return true
	}
	held.Load().launch()
	if limit == 0 {
		return false
	}
	var expired <-chan time.Time
	if limit > 0 {
		expired = time.After(limit)
	}
	for {
		select {
		case <-w.Done():
			return true
		case <-expired:
			return false
		case <-time.After(pollEvery):
			if C.interrupted() != 0 {
				return false
			}
		}
	}
}

//export goWaitAny
func goWaitAny(ids *C.uintptr_t, count C.size_t, index *C.int) C.huddle_status {
	return answer(func() error {
		if index == nil || ids == nil && count > 0 {
			return invalid("the works or the pointer for the index is null")
		}
		*index = -1
		held.Load().launch()
		var list []*collective.Work
		for _, id := range unsafe.Slice(ids, count) {
			switch w := works.get(id); {
			case w != nil:
				list = append(list, (*collective.Work)(w.Work))
			case id == 0:
				list = append(list, nil)
			default:
				return errNoWork
			}
		}
		i, err := waitAny(list)
		*index = C.int(i)
		return err
	})
}

// waitAny is collective.WaitAny, but returns errPending if the thread is interrupted.
func waitAny(list []*collective.Work) (int, error) {
	if !slices.ContainsFunc(list, func(w *collective.Work) bool { return w != nil }) {
		return -1, nil
	}
	for {
		tick := queue.NewWork()
		timer := time.AfterFunc(pollEvery, func() { tick.Finish(nil) })
		i, err := collective.WaitAny(append(list, (*collective.Work)(tick))...)
		timer.Stop()
		if i < len(list) {
			return i, err
		}
		if C.interrupted() != 0 {
			return -1, errPending
		}
	}
}

//export goRelease
func goRelease(id C.uintptr_t) C.huddle_status {
	return answer(func() error {
		if works.take(id) == nil && id != 0 {
			return errNoWork
		}
		return nil
	})
}
