package collective

import (
	"context"
	"math"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/mail"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/op"
)

// AnySource and AnyTag make a receive match a message from any rank, or with any
// tag. They are not -1, so that rank-1 on rank 0 is an error.
const AnySource, AnyTag = math.MinInt32, math.MinInt32

// Status describes a message.
type Status struct {
	Source, Tag int
	Count       int // of elements
}

// Send sends src to a rank, which may be this one, with a tag from 0 to 2^31-1.
// Messages between two ranks with one tag arrive in order, and other tags do not
// block them. Message calls are safe beside each other and beside collectives.
//
// Send may wait for the matching [Recv]. Once it has returned, the message can be
// received even if the sender exits. If ctx ends before any data has moved, the
// message is not sent and the Comm still works; later than that, the Comm breaks.
//
// A short message is eager: it does not wait, while the receiver has room for it. A longer
// one stays in src until a receive matches it. docs/reference.md has the limits.
func Send[T any](ctx context.Context, c *Comm, src []T, to, tag int) error {
	_, err := c.exchange(ctx, "send", op.TypeOf[T](), request(layout.Send, src, to, tag), nil)
	return err
}

// StartSend is [Send] in the background. The message takes its place among this
// rank's others now, and does not wait for any [Comm.Start]. Leave src alone until
// the Work is done, and wait for it before closing c, or the message may be lost.
func StartSend[T any](ctx context.Context, c *Comm, src []T, to, tag int) *Work {
	return c.startExchange(ctx, "send", op.TypeOf[T](), request(layout.Send, src, to, tag), nil, nil)
}

// Recv receives the first message that matches from and tag into the start of dst.
// If its type differs or dst is too short, Recv returns its Status with
// [ErrMismatch], and leaves it queued.
//
// If dst is from [Alloc], a long message is copied only once where that is faster. As in a
// collective, a late sender may then write to dst after Recv has failed, until [Comm.Shrink]
// succeeds. If dst overlaps the sender's src, as it can in a window, the message arrives intact,
// by way of a copy.
//
// With [AnySource], Recv gets [ErrPeerLost] only once every other rank is gone. A receive
// keeps its place until its long message begins to move, since the sender may yet withdraw
// it. So while a sender is stopped, later receives may wait behind a wildcard that has matched
// its message. But a series of receives from AnySource with one tag leaves that message to the last.
func Recv[T any](ctx context.Context, c *Comm, dst []T, from, tag int) (Status, error) {
	return c.exchange(ctx, "recv", op.TypeOf[T](), nil, request(layout.Recv, dst, from, tag))
}

// StartRecv is [Recv] in the background. Receives match messages in the order in
// which they were called or started, wildcards included, and this one takes its place
// now. It does not wait for any [Comm.Start]. Leave dst and status alone until the Work
// is done. status, which may be nil, then holds what Recv would have returned.
//
// A call costs the same however many others are pending. But while this rank makes message
// calls without a pause, a receive that has long waited in the background may end up to a
// millisecond after its message arrives.
func StartRecv[T any](ctx context.Context, c *Comm, dst []T, from, tag int, status *Status) *Work {
	return c.startExchange(ctx, "recv", op.TypeOf[T](), nil, request(layout.Recv, dst, from, tag), status)
}

// SendRecv sends src to one rank while it receives dst from another, or the same,
// both with one tag. Ranks that all call it cannot deadlock. If dst overlaps src, it
// returns [ErrInvalid].
//
// If dst is in a window and from is not to, dst may overlap the src of the SendRecv that
// receives this one's message. Such a call receives by way of a copy, and waits for its
// receiver however short src is.
//
// If the receive fails, the send still goes ahead, from a copy; past 64 MiB of such
// copies the Comm breaks instead. It also breaks if ctx ends with one half done.
func SendRecv[T any](ctx context.Context, c *Comm, dst, src []T, from, to, tag int) (Status, error) {
	return c.exchange(ctx, "sendrecv", op.TypeOf[T](), request(layout.Send, src, to, tag), request(layout.Recv, dst, from, tag))
}

// Probe waits for a message that [Recv] would match, and returns its Status without
// receiving it. If its type differs, the Status comes with [ErrMismatch].
func Probe[T any](ctx context.Context, c *Comm, from, tag int) (Status, error) {
	return c.exchange(ctx, "probe", op.TypeOf[T](), nil, request[T](layout.Probe, nil, from, tag))
}

// TryProbe is [Probe] without the waiting. It reports false if no message has arrived,
// and with any error. A message that an earlier receive will take does not count.
func TryProbe[T any](c *Comm, from, tag int) (Status, bool, error) {
	if c == nil {
		return Status{}, false, nilComm("probe")
	}
	status, ok, err := c.engine().TryProbe(op.TypeOf[T](), request[T](layout.Probe, nil, from, tag))
	return Status(status), ok, err
}

func request[T any](kind layout.Kind, buf []T, peer, tag int) *mail.Request {
	return &mail.Request{Kind: kind, Peer: peer, Tag: tag, Data: buffer.Bytes(buf), Count: len(buf)}
}

func (c *Comm) exchange(ctx context.Context, name string, t *op.Type, send, recv *mail.Request) (Status, error) {
	if c == nil {
		return Status{}, nilComm(name)
	}
	status, err := c.engine().Exchange(ctx, name, t, send, recv)
	return Status(status), err
}

func (c *Comm) startExchange(ctx context.Context, name string, t *op.Type, send, recv *mail.Request, status *Status) *Work {
	if c == nil {
		return failedWork(nilComm(name))
	}
	return (*Work)(c.engine().StartExchange(ctx, name, t, send, recv, (*mail.Status)(status)))
}
