//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/mail"
	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/internal/op"
)

var verbs = [...]string{C.verb_send: "send", C.verb_recv: "recv", C.verb_sendrecv: "sendrecv", C.verb_probe: "probe"}

// requests returns a transfer as the engine takes it. A half that it lacks is nil.
func requests(x *C.transfer) (t *op.Type, send, recv *mail.Request, err error) {
	if t, err = typeOf(x.element); err != nil {
		return nil, nil, nil, invalid("%v", err)
	}
	src, srcErr := memory(x.src, x.src_count, t)
	dst, dstErr := memory(x.dst, x.dst_count, t)
	if err = cmp.Or(srcErr, dstErr); err != nil {
		return nil, nil, nil, invalid("%v", err)
	}
	if x.verb == C.verb_send || x.verb == C.verb_sendrecv {
		send = &mail.Request{Kind: layout.Send, Peer: int(x.to), Tag: int(x.tag), Data: src, Count: int(x.src_count)}
	}
	if x.verb == C.verb_probe {
		recv = &mail.Request{Kind: layout.Probe, Peer: int(x.from), Tag: int(x.tag)}
	} else if x.verb != C.verb_send {
		recv = &mail.Request{Kind: layout.Recv, Peer: int(x.from), Tag: int(x.tag), Data: dst, Count: int(x.dst_count)}
	}
	return t, send, recv, nil
}

func describeMessage(out *C.huddle_message, s mail.Status) {
	if out != nil {
		*out = C.huddle_message{source: C.int(s.Source), tag: C.int(s.Tag), count: C.size_t(s.Count)}
	}
}

// exchanging counts the message calls that are waiting. Only the first is sure to go on looking
// at its context, so only that one can be run by a caller who may be interrupted.
var exchanging atomic.Int64

//export goExchange
func goExchange(id C.uintptr_t, x *C.transfer, message *C.huddle_message) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		t, send, recv, err := requests(x)
		if err != nil {
			return err
		}
		exchanging.Add(1)
		defer exchanging.Add(-1)
		status, err := (*engine.Comm)(c).Exchange(context.Background(), verbs[x.verb], t, send, recv)
		describeMessage(message, status)
		return err
	})
}

//export goStartExchange
func goStartExchange(id C.uintptr_t, x *C.transfer, out *C.uintptr_t) C.huddle_status {
	return begin(id, out, func(c *engine.Comm, w *work) error {
		t, send, recv, err := requests(x)
		if err != nil {
			return err
		}
		var run func()
		ctx := pollerFor(0)
		w.message = new(mail.Status)
		w.Work, run = c.PrepareExchange(ctx, verbs[x.verb], t, send, recv, w.message)
		alone := exchanging.Add(1) == 1
		w.hold(c, run, func() {
			exchanging.Add(-1)
			ctx.release()
		})
		if !alone || len(cmp.Or(send, recv).Data) > heldBytes {
			w.launch()
		}
		return nil
	})
}

//export goTryProbe
func goTryProbe(id C.uintptr_t, x *C.transfer, message *C.huddle_message) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		t, _, probe, err := requests(x)
		if err != nil {
			return err
		}
		status, found, err := (*engine.Comm)(c).TryProbe(t, probe)
		describeMessage(message, status)
		if !found {
			return cmp.Or(err, errPending)
		}
		return err
	})
}
