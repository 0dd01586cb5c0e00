package engine

import (
	"context"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/mail"
	"github.com/huddle/huddle/internal/op"
	"github.com/huddle/huddle/internal/queue"
)

// Exchange carries out a send, a receive or both, of elements of type t, as the named
// operation.
func (c *Comm) Exchange(ctx context.Context, name string, t *op.Type, send, recv *mail.Request) (mail.Status, error) {
	if err := c.enterMessage(name, t, send, recv); err != nil {
		return mail.Status{}, err
	}
	defer c.g.Leave()
	var s span
	if c.traced() {
		s = c.beginMessage(ctx, send, recv)
		s.enterMessage(ctx, name)
	}
	var report mail.Report
	status, err := c.box.Exchange(ctx, send, recv, &report)
	if s.open {
		c.endMessage(&s, &report, status, err)
	}
	return status, c.report(name, 0, err)
}

// StartExchange is Exchange in the background. It sets status, unless that is nil.
func (c *Comm) StartExchange(ctx context.Context, name string, t *op.Type, send, recv *mail.Request, status *mail.Status) *queue.Work {
	w, run := c.PrepareExchange(ctx, name, t, send, recv, status)
	if run != nil {
		go run()
	}
	return w
}

// PrepareExchange is StartExchange, except that its caller must call run, on any goroutine,
// unless that is nil.
func (c *Comm) PrepareExchange(ctx context.Context, name string, t *op.Type, send, recv *mail.Request, status *mail.Status) (w *queue.Work, run func()) {
	w = queue.NewWork()
	finish := func(s mail.Status, err error) {
		if status != nil {
			*status = s
		}
		w.Finish(err)
	}
	if err := c.enterMessage(name, t, send, recv); err != nil {
		finish(mail.Status{}, err)
		return w, nil
	}
	s := c.beginMessage(ctx, send, recv)
	call, done, err := c.box.Submit(ctx, send, recv)
	run = func() { finish(c.await(ctx, name, call, s, err)) }
	if done {
		run()
		return w, nil
	}
	return w, run
}

// TryProbe reports whether a message that probe matches has arrived.
func (c *Comm) TryProbe(t *op.Type, probe *mail.Request) (mail.Status, bool, error) {
	const name = "probe"
	if err := c.enterMessage(name, t, nil, probe); err != nil {
		return mail.Status{}, false, err
	}
	defer c.g.Leave()
	status, ok, err := c.box.TryProbe(probe)
	return status, ok, c.report(name, 0, err)
}

// await ends a background call, which has been submitted unless err says why not.
func (c *Comm) await(ctx context.Context, name string, call *mail.Call, s span, err error) (status mail.Status, _ error) {
	defer c.g.Leave()
	var report mail.Report
	if err == nil {
		s.enterMessage(ctx, name)
		status, err = c.box.Wait(ctx, call, &report)
	}
	c.endMessage(&s, &report, status, err)
	return status, c.report(name, 0, err)
}

// enterMessage checks the element type, puts it in the requests, and enters the group.
func (c *Comm) enterMessage(name string, t *op.Type, send, recv *mail.Request) error {
	if t.Problem != nil && !c.g.Closed() {
		return c.Fail(name, fault.Invalid(c.Rank(), "%v", t.Problem))
	}
	for _, r := range [...]*mail.Request{send, recv} {
		if r != nil {
			r.Elem = t.Elem
		}
	}
	return c.Enter(name)
}

// Mailbox returns c's, for benchmarks and tests that look at its recipes.
func (c *Comm) Mailbox() *mail.Box { return c.box }
