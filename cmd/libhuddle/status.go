//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"unsafe"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/engine"
)

// errPending is HUDDLE_PENDING.
var errPending = errors.New("not yet")

// statuses has the first kind that an error is.
var statuses = [...]struct {
	kind   error
	status C.huddle_status
}{
	{collective.ErrInvalid, C.HUDDLE_INVALID},
	{collective.ErrMismatch, C.HUDDLE_MISMATCH},
	{collective.ErrPeerLost, C.HUDDLE_PEER_LOST},
	{collective.ErrClosed, C.HUDDLE_CLOSED},
	{context.DeadlineExceeded, C.HUDDLE_TIMED_OUT},
	{context.Canceled, C.HUDDLE_INTERRUPTED},
	{collective.ErrAborted, C.HUDDLE_ABORTED},
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("huddle: %w: %s", collective.ErrInvalid, fmt.Sprintf(format, args...))
}

// answer runs the body of an exported function that needs no comm.
func answer(f func() error) C.huddle_status {
	return guard(nil, func(*collective.Comm) error { return f() })
}

// guard runs the body of an exported function. A failure, even a panic, becomes the calling
// thread's latest. A panic also aborts c, unless that is nil.
//
// It leaves f about 120 KiB of stack to spare. A signal handler of the host's that lacks SA_ONSTACK
// runs there, and Go makes no room for it. Blocking signals instead would cost every call two
// system calls. Stacks are powers of two, so a frame of just over 128 KiB needs one of 256. While
// the frame is live the collector does not shrink that, and nothing touches the frame's pages.
func guard(c *collective.Comm, f func(*collective.Comm) error) C.huddle_status {
	if f == nil {
		var frame [128 << 10]byte
		keep(&frame)
	}
	switch err := abortOnPanic((*engine.Comm)(c), func() error { return f(c) }); {
	case err == nil:
		return C.HUDDLE_OK
	case errors.Is(err, errPending):
		return C.HUDDLE_PENDING
	default:
		return fail(err)
	}
}

//go:noinline
func keep(*[128 << 10]byte) {}

// abortOnPanic keeps the peers from waiting for a call that stopped halfway. That includes one
// whose memory turns out to be read-only, or gone.
func abortOnPanic(c *engine.Comm, f func() error) (err error) {
	defer func() {
		switch v := recover().(type) {
		case nil:
			return
		case interface{ Addr() uintptr }:
			err = fmt.Errorf("huddle: the memory at %#x is read-only or not mapped", v.Addr())
		default:
			err = fmt.Errorf("huddle: panic: %v\n\n%s", v, debug.Stack())
		}
		if c != nil {
			(*collective.Comm)(c).Abort(err)
		}
	}()
	debug.SetPanicOnFault(true)
	return f()
}

func fail(err error) C.huddle_status {
	var ranks []C.int
	if e, ok := errors.AsType[*collective.Error](err); ok {
		for _, r := range e.Ranks {
			ranks = append(ranks, C.int(r))
		}
	}
	text := err.Error()
	C.keep_failure((*C.char)(unsafe.Pointer(unsafe.StringData(text))), C.size_t(len(text)), unsafe.SliceData(ranks), C.size_t(len(ranks)))
	for _, s := range statuses {
		if errors.Is(err, s.kind) {
			return s.status
		}
	}
	return C.HUDDLE_FAILED
}
