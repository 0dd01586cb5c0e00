package tensor

import (
	"context"

	"github.com/huddle/huddle/internal/machine/region"
	ops "github.com/huddle/huddle/internal/op"
	"github.com/huddle/huddle/internal/queue"
)

// A Group is one rank's place in a group of ranks, on any [Backend].
//
// Ranks call the same collectives in the same order, one at a time: a second
// goroutine that calls one meanwhile gets [collective.ErrInvalid] and takes no
// part. Messages, Abort, Close and the accessors are safe from any goroutine.
//
// On every backend, a label from [collective.WithLabel] goes in front of a
// collective's own, and ranks must agree on it. Messages ignore it.
//
// In Share, AllGather, Gather, Scatter and Recv, the type and a shape of up to 29 axes
// travel with the data. A mismatch in a call on many tensors shows about the first ten, and
// a hash of the rest.
type Group struct {
	_ [0]func() // leaves it free to gain any field: programs cannot compare it
	*member
	queue queue.Queue
}

// A member is what a Group shares with those that it lends to Start's functions.
type member struct {
	b      Backend
	shared shared // b, if it is that
	owner  owner
	fusion fusion

	outer, inner, label string // the last two labels that were joined, and the result
}

// An owner runs a Group's queues.
type owner interface {
	queue.Owner
	StartOn(ctx context.Context, q, lent *queue.Queue, f func(context.Context) error) *queue.Work
}

// NewGroup returns a Group on b, or nil for the nil Backend of a rank that a Split has
// left out. The Group takes b over: closing it closes b, and collectives called on b
// itself do not wait for the Group's background work.
func NewGroup(b Backend) *Group {
	switch b := b.(type) {
	case nil:
		return nil
	case shared:
		return &Group{member: &member{b: b, shared: b, owner: b.c}}
	}
	w := &watched{Backend: b}
	w.life, w.end = context.WithCancelCause(context.Background())
	return &Group{member: &member{b: w, owner: w}}
}

// Rank returns this rank's number in the group, from 0.
func (g *Group) Rank() int { return g.b.Rank() }

// Size returns the number of ranks in the group.
func (g *Group) Size() int { return g.b.Size() }

// Do carries out any operation. An [AllReduce] or a [Broadcast] that gives only
// one of Dst and Src works in place on it.
//
// A [Send] and a [Recv] are [Group.Send] and [Group.Recv] with a label, where the
// receiver provides the memory. If the message's label, type or shape is not that
// of the Recv, the message is dropped and Do returns [collective.ErrMismatch]. Do
// returns no [Status]: to learn what a wildcard has matched, use [Group.Recv].
func (g *Group) Do(ctx context.Context, c Call) error { return g.perform(ctx, &c) }

func (g *Group) perform(ctx context.Context, c *Call) error {
	switch c.Kind {
	case Send:
		return g.send(ctx, *c)
	case Recv:
		return g.recvInto(ctx, *c)
	case AllReduce, Broadcast:
		if c.Dst.IsZero() {
			c.Dst = c.Src
		} else if c.Src.IsZero() {
			c.Src = c.Dst
		}
	}
	if g.shared.c != nil && g.queue.TryTake() { // Free sees this call, so it needs no hold.
		defer g.queue.Release()
		return g.do(ctx, c)
	}
	return g.inTurn(ctx, c.Kind.String(), func() error { return g.do(ctx, c) })
}

// Barrier returns once every rank has called it.
func (g *Group) Barrier(ctx context.Context) error { return g.perform(ctx, &Call{Kind: Barrier}) }

// Dup is a collective that returns a new Group of the same ranks. Its calls are
// independent of g's, so another goroutine can use it. Close it when done.
func (g *Group) Dup(ctx context.Context) (*Group, error) { return g.Split(ctx, 0, g.Rank()) }

// Split is a collective that returns a new, independent Group of the ranks that pass
// the same color, numbered by key and then by their rank in g. A rank that passes a
// negative color gets nil and no error. Close the new Group when done.
func (g *Group) Split(ctx context.Context, color, key int) (child *Group, err error) {
	err = g.inTurn(ctx, "split", func() error {
		if ops.LabelOf(ctx).Text != "" { // A backend's Split takes no label.
			if err := g.do(ctx, &Call{Kind: Barrier, Label: "split"}); err != nil {
				return err
			}
		}
		b, err := g.b.Split(ctx, color, key)
		if err == nil {
			child = NewGroup(b)
		}
		return err
	})
	return child, err
}

// Start runs f in the background, after the functions of earlier Starts. Its
// collectives take their place in g's order now: a later collective on g first
// waits for f, within the backend's timeout. f is lent a Group for its collectives.
// Those that it calls with its context on g itself, or on the lent one after it has
// returned, get [collective.ErrInvalid].
//
// If f panics or fails, g is aborted, because its next call would otherwise be
// paired with its peers' previous one. The exception is the
// [collective.ErrMismatch] or [collective.ErrInvalid] of a collective, which every
// rank gets. If ctx ends, g is closed or this rank finds it broken before f's turn, f
// does not run.
func (g *Group) Start(ctx context.Context, f func(context.Context, *Group) error) *Work {
	lent := &Group{member: g.member}
	return (*Work)(g.owner.StartOn(ctx, &g.queue, &lent.queue, func(ctx context.Context) error { return f(ctx, lent) }))
}

// Abort breaks the group: pending and later calls on every rank get
// [collective.ErrAborted], with the text of cause.
func (g *Group) Abort(cause error) { g.b.Abort(cause) }

// Close leaves the group and closes its backend, without waiting for any peer.
// Pending and later calls get [collective.ErrClosed]. It is harmless twice or on nil.
//
// On the [Shared] backend this closes the Comm, so call [collective.Comm.Shrink] first
// to go on without a lost rank.
func (g *Group) Close() error {
	if g == nil {
		return nil
	}
	return g.b.Close()
}

// inTurn runs calls, which are collectives on the backend, as the group's next.
func (g *Group) inTurn(ctx context.Context, op string, calls func() error) error {
	defer region.HoldAll().Release()
	if !g.queue.TryTake() {
		if err := g.queue.Take(ctx, g.owner, op); err != nil {
			return err
		}
	}
	defer g.queue.Release()
	return calls()
}

// do hands c to the backend, with the context's label moved into it. Only shared memory
// takes pieces.
func (m *member) do(ctx context.Context, c *Call, pieces ...[]byte) error {
	if outer := ops.LabelOf(ctx).Text; outer != "" {
		if outer != m.outer || c.Label != m.inner {
			m.outer, m.inner, m.label = outer, c.Label, ops.Within(ctx, c.Label)
		}
		c.Label = m.label
	}
	if m.shared.c != nil {
		return m.shared.do(ctx, c, pieces)
	}
	return m.b.Do(ctx, *c)
}
