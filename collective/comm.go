package collective

import (
	"context"

	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/internal/op"
)

// A Comm is one rank's place in a group of ranks.
//
// It runs one collective at a time: a second goroutine that calls one meanwhile
// gets [ErrInvalid] and takes no part. Messages, [Alloc], [Comm.Abort],
// [Comm.Close] and the accessors are safe from any goroutine. Different Comms are
// independent.
type Comm engine.Comm

func newComm(g *group.Group) *Comm { return (*Comm)(engine.New(g, export)) }

func (c *Comm) engine() *engine.Comm { return (*engine.Comm)(c) }
func (c *Comm) group() *group.Group  { return c.engine().Group() }

// WithLabel returns a context that gives a name, such as a tensor's, to the
// collectives called with it. Ranks must agree on the name as on the rest of the
// call, which catches two buffers of one size being passed in a different order.
// The empty label is the same as none.
func WithLabel(ctx context.Context, label string) context.Context { return op.WithLabel(ctx, label) }

// Rank returns this rank's number in the group, from 0.
func (c *Comm) Rank() int { return c.group().Rank }

// Size returns the number of ranks in the group.
func (c *Comm) Size() int { return c.group().Size }

// Origin returns the rank that a member had when the job began, before any
// [Comm.Split] or [Comm.Shrink]. It returns -1 if there is no such member.
func (c *Comm) Origin(rank int) int {
	if rank < 0 || rank >= c.Size() {
		return -1
	}
	return c.group().Origins[rank]
}

// Abort breaks the Comm: pending and later calls on every rank get [ErrAborted],
// with the text of cause. It does nothing if the Comm is broken or closed.
func (c *Comm) Abort(cause error) {
	if c != nil {
		c.engine().Abort(cause)
	}
}

// Close leaves the group, without waiting for any peer. This rank's pending and
// later calls get [ErrClosed], and peers that still need it get [ErrPeerLost].
// Memory from [Alloc], and Comms made from this one, stay valid. Close is
// harmless twice or on nil.
func (c *Comm) Close() error {
	if c != nil {
		c.engine().Close()
	}
	return nil
}

// Barrier returns once every rank has called it. Each rank's call synchronizes
// before every rank's return.
func (c *Comm) Barrier(ctx context.Context) error { return c.do(ctx, &op.Call{Kind: layout.Barrier}) }

// Split is a collective that returns a new Comm for the ranks that pass the same
// color, numbered by key and then by their rank in c. A rank that passes a negative
// color gets nil. Close the new Comm when done with it.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	if c == nil {
		return nil, nilComm("split")
	}
	child, err := c.engine().Split(ctx, op.LabelOf(ctx), color, key)
	return (*Comm)(child), err
}

// Shrink returns a new Comm of the ranks that have neither died nor closed c, in
// their old order. All of them must call it, and all get the same group, even if
// more die meanwhile. c must still be closed.
//
// Shrink first breaks c and the Comms split from it, which wakes every member:
// their calls get [ErrPeerLost] if a rank was lost, and otherwise [ErrAborted].
// Once it succeeds, no peer will write to the buffers of a call that failed. That
// call may have succeeded on some ranks, so agree on where to resume. Shrink also frees
// what the job's dead ranks had from [Alloc].
//
// If ctx ends first, Shrink may be called again.
func (c *Comm) Shrink(ctx context.Context) (*Comm, error) {
	if c == nil {
		return nil, nilComm("shrink")
	}
	next, err := c.engine().Shrink(ctx)
	return (*Comm)(next), err
}
