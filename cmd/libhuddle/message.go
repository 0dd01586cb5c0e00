//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"cmp"
	"context"
	"sync/atomic"
	"unsafe"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/mail"
	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/internal/op"
)

// A transfer is a message call being translated. It keeps the first bad argument.
type transfer struct {
	typ        *op.Type
	send, recv *mail.Request
	err        error
}

func transferOf(t C.huddle_type) (x transfer) {
	x.typ, x.err = typeOf(t)
	return x
}

// with adds a send, a receive or a probe.
func (x transfer) with(kind layout.Kind, data unsafe.Pointer, count C.size_t, peer, tag C.int) transfer {
	if x.err != nil {
		return x
	}
	r := &mail.Request{Kind: kind, Peer: int(peer), Tag: int(tag), Count: int(count)}
	if r.Data, x.err = memory(data, count, x.typ); kind == layout.Send {
		x.send = r
	} else {
		x.recv = r
	}
	return x
}

func (x transfer) do(id C.uintptr_t, name string, message *C.huddle_message) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		if x.err != nil {
			return invalid("%v", x.err)
		}
		exchanging.Add(1)
		defer exchanging.Add(-1)
		status, err := (*engine.Comm)(c).Exchange(context.Background(), name, x.typ, x.send, x.recv)
		describeMessage(message, status)
		return err
	})
}

// exchanging counts the message calls that are waiting. Only the first is sure to go on looking
// at its context, so only that one can be run by a caller who may be interrupted.
var exchanging atomic.Int64

func (x transfer) start(id C.uintptr_t, name string, out *C.uintptr_t) C.huddle_status {
	return begin(id, out, func(c *engine.Comm, w *work) error {
		if x.err != nil {
			return invalid("%v", x.err)
		}
		var run func()
		ctx := pollerFor(0)
		w.message = new(mail.Status)
		w.Work, run = c.PrepareExchange(ctx, name, x.typ, x.send, x.recv, w.message)
		alone := exchanging.Add(1) == 1
		w.hold(c, run, func() {
			exchanging.Add(-1)
			ctx.release()
		})
		if !alone || len(cmp.Or(x.send, x.recv).Data) > heldBytes {
			w.launch()
		}
		return nil
	})
}

func describeMessage(out *C.huddle_message, s mail.Status) {
	if out != nil {
		*out = C.huddle_message{source: C.int(s.Source), tag: C.int(s.Tag), count: C.size_t(s.Count)}
	}
}

//export goSend
func goSend(id C.uintptr_t, src unsafe.Pointer, count C.size_t, t C.huddle_type, to, tag C.int) C.huddle_status {
	return transferOf(t).with(layout.Send, src, count, to, tag).do(id, "send", nil)
}

//export goStartSend
func goStartSend(id C.uintptr_t, src unsafe.Pointer, count C.size_t, t C.huddle_type, to, tag C.int, out *C.uintptr_t) C.huddle_status {
	return transferOf(t).with(layout.Send, src, count, to, tag).start(id, "send", out)
}

//export goRecv
func goRecv(id C.uintptr_t, dst unsafe.Pointer, count C.size_t, t C.huddle_type, from, tag C.int, message *C.huddle_message) C.huddle_status {
	return transferOf(t).with(layout.Recv, dst, count, from, tag).do(id, "recv", message)
}

//export goStartRecv
func goStartRecv(id C.uintptr_t, dst unsafe.Pointer, count C.size_t, t C.huddle_type, from, tag C.int, out *C.uintptr_t) C.huddle_status {
	return transferOf(t).with(layout.Recv, dst, count, from, tag).start(id, "recv", out)
}

//export goSendRecv
func goSendRecv(id C.uintptr_t, dst unsafe.Pointer, dstCount C.size_t, src unsafe.Pointer, srcCount C.size_t,
	t C.huddle_type, from, to, tag C.int, message *C.huddle_message) C.huddle_status {
	return transferOf(t).with(layout.Send, src, srcCount, to, tag).with(layout.Recv, dst, dstCount, from, tag).do(id, "sendrecv", message)
}

//export goProbe
func goProbe(id C.uintptr_t, t C.huddle_type, from, tag C.int, message *C.huddle_message) C.huddle_status {
	return transferOf(t).with(layout.Probe, nil, 0, from, tag).do(id, "probe", message)
}

//export goTryProbe
func goTryProbe(id C.uintptr_t, t C.huddle_type, from, tag C.int, message *C.huddle_message) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		x := transferOf(t).with(layout.Probe, nil, 0, from, tag)
		if x.err != nil {
			return invalid("%v", x.err)
		}
		status, found, err := (*engine.Comm)(c).TryProbe(x.typ, x.recv)
		describeMessage(message, status)
		if !found {
			return cmp.Or(err, errPending)
		}
		return err
	})
}
