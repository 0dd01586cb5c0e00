package tensor

import (
	"context"
	"errors"
	"fmt"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/region"
)

// A Group's message is one message of the backend's, so that senders and receivers
// on several goroutines cannot mix up their halves. It holds the data, the label and
// the header, in that order. A sender whose tensor is bad sends a zero header, with
// the reason for a label, so that the receiver is not left waiting.

const headerLen = 8 * (3 + maxAxes)

// Send sends t with its type and shape to a rank, which may be this one, with a tag
// from 0 to 2^31-1. A [Group.Recv] takes it; a backend's own gets the bytes of
// all three. Messages between two ranks with one tag arrive in order, and Send may
// wait for its Recv. If t is malformed, that Recv fails too.
//
// Send copies t once more than [Backend.Send] does, which moves the elements alone.
func (g *Group) Send(ctx context.Context, t Tensor, to, tag int) error {
	return g.send(ctx, Call{Src: t, Peer: to, Tag: tag})
}

func (g *Group) send(ctx context.Context, c Call) error {
	h, why := headerOf(c.Src)
	data, label := c.Src.Data, c.Label
	if c.Invalid != nil {
		why = c.Invalid
	}
	if why != nil {
		h, data, label = header{}, nil, why.Error()
	}
	message := make([]byte, 0, len(data)+len(label)+headerLen)
	message = append(append(append(message, data...), label...), buffer.Bytes([]header{h})...)
	if err := g.b.Send(ctx, raw(message), c.Peer, c.Tag); err != nil || why == nil {
		return err
	}
	return invalid("send", g.Rank(), c.Label, why)
}

// Recv returns, as a new tensor, the first message that matches from and tag. They
// may be [collective.AnySource] and [collective.AnyTag].
func (g *Group) Recv(ctx context.Context, from, tag int) (Tensor, Status, error) {
	n, status, err := g.recv(ctx, from, tag, 0)
	return n.Tensor, status, err
}

// recv receives a message, whose data and label are guessed to take that many bytes.
func (g *Group) recv(ctx context.Context, from, tag, guess int) (Named, Status, error) {
	// A message that is too long stays queued, and its Status gives its length. The
	// next try is not tied to its source, in case another goroutine takes it first.
	message := buffer.Aligned(guess + headerLen)
	status, err := g.b.Recv(ctx, raw(message), from, tag)
	for errors.Is(err, collective.ErrMismatch) && status.Count > len(message) {
		message = buffer.Aligned(status.Count)
		status, err = g.b.Recv(ctx, raw(message), from, tag)
	}
	if err != nil {
		return Named{}, status, err
	}

	hs, body := make([]header, 1), status.Count-headerLen
	if body >= 0 {
		copy(buffer.Bytes(hs), message[body:])
	}
	h := &hs[0]
	if h.bytes < 0 || h.bytes > int64(body) {
		return Named{}, status, badMessage(status, "%v", errHeader)
	}
	label := string(message[h.bytes:body])
	if h.dtype == 0 {
		return Named{}, status, badMessage(status, "rank %d has an invalid argument: %s", status.Source, label)
	}
	t, err := h.view(message[:h.bytes])
	if err != nil {
		return Named{}, status, badMessage(status, "%v", err)
	}
	status.Count = t.Len()
	return Named{Name: label, Tensor: t}, status, nil
}

// recvInto takes the message even if the call is invalid, so that its sender is
// not left waiting.
func (g *Group) recvInto(ctx context.Context, c Call) error {
	defer region.Hold(c.Dst.Data).Release()
	got, status, err := g.recv(ctx, c.Peer, c.Tag, len(c.Dst.Data)+len(c.Label))
	why := c.Invalid
	if why == nil {
		why = c.Dst.problem()
	}
	switch {
	case why != nil:
		return errors.Join(invalid("recv", g.Rank(), c.Label, why), err)
	case err != nil:
		return err
	case got.Name != c.Label || got.Tensor.String() != c.Dst.String():
		return badMessage(status, "rank %d sent %s, and rank %d expects %s",
			status.Source, describe(got.Name, got.Tensor), g.Rank(), describe(c.Label, c.Dst))
	}
	copy(c.Dst.Data, got.Tensor.Data)
	return nil
}

func describe(label string, t Tensor) string {
	if label == "" {
		return t.String()
	}
	return fmt.Sprintf("%q of %v", label, t)
}

func badMessage(s Status, format string, args ...any) error {
	f := fault.New(collective.ErrMismatch, []int{s.Source}, "%v: %s", collective.ErrMismatch, fmt.Sprintf(format, args...))
	return &collective.Error{Op: "recv", Ranks: f.Ranks, Err: f}
}
