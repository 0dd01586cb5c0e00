//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"context"
	"math"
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
		w := new(work)
		err := f((*engine.Comm)(c), w)
		if err == nil {
			*out = works.add(w)
		}
		return err
	})
}

//export goStartFunction
func goStartFunction(id C.uintptr_t, function C.callback, out *C.uintptr_t) C.huddle_status {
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
		if !w.Finished() {
			if i, err := firstToEnd([]*collective.Work{(*collective.Work)(w.Work)}, limit); i < 0 {
				return err
			}
		}
		if w.message != nil {
			describeMessage(message, *w.message)
		}
		return w.Wait()
	})
}

//export goWaitAny
func goWaitAny(ids *C.uintptr_t, count C.size_t, index *C.int) C.huddle_status {
	return answer(func() error {
		var list []*collective.Work
		var indexes []int // in ids
		for i, id := range unsafe.Slice(ids, count) {
			if w := works.get(id); w != nil {
				list, indexes = append(list, (*collective.Work)(w.Work)), append(indexes, i)
			} else if id != 0 {
				return errNoWork
			}
		}
		if list == nil {
			return nil
		}
		i, err := firstToEnd(list, -1)
		if i >= 0 {
			*index = C.int(indexes[i])
		}
		return err
	})
}

// firstToEnd is collective.WaitAny, but returns -1 and errPending if the thread is interrupted, or
// after limit unless that is negative.
func firstToEnd(list []*collective.Work, limit time.Duration) (int, error) {
	held.Load().launch()
	if limit < 0 {
		limit = math.MaxInt64
	}
	for begun, left := time.Now(), limit; left > 0; left = limit - time.Since(begun) {
		tick := queue.NewWork()
		timer := time.AfterFunc(min(left, pollEvery), func() { tick.Finish(nil) })
		i, err := collective.WaitAny(append(list, (*collective.Work)(tick))...)
		timer.Stop()
		if i < len(list) {
			return i, err
		}
		if left > pollEvery && C.interrupted() != 0 {
			break
		}
	}
	return -1, errPending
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
