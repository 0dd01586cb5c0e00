// Package mail carries tagged messages between the members of a group.
//
// Each ordered pair of members has a link, made on first use, whose ring grows as
// needed. A short message is eager: it goes into the ring whole, if the sender has
// credit left. Any other makes a rendezvous:
//
//	sender                                receiver
//	puts Offered in the ring          →   a receive claims the offer
//	                                  ←   names it in Link.Grant, and may lend dst
//	marks the grant as begun
//	puts Data, Data, ...              →   copies each chunk to dst
//	or fills dst, and puts Written    →
//
// So the ring can always be drained, a message that nobody wants yet blocks no other,
// and the receiver's unexpected queue is bounded by the credit. Until the sender has
// begun, either end can back out and leave no trace.
//
// There is no background thread. Every pending call of a member is state in its
// Box, and whichever goroutine is waiting advances all of them.
//
// exchange.go is the short way for short messages. send.go and recv.go are the two ends of
// a link. choice.go picks a long message's recipe, copy.go follows it, and loan.go is the single
// copy. match.go pairs messages with receives, and overlap.go keeps their buffers apart. wait.go has
// all the waiting, and giveup.go what follows when it ends too soon.
package mail

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/huddle/huddle/futex"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/kernel"
	"github.com/huddle/huddle/internal/machine/poll"
	"github.com/huddle/huddle/internal/machine/region"
)

// Any is the wildcard for a source or a tag.
const Any = math.MinInt32

// A Request is one side of a message.
type Request struct {
	Kind  layout.Kind // Send, Recv or Probe
	Peer  int
	Tag   int
	Elem  layout.Elem
	Data  []byte
	Count int // of elements in Data, which may have no size

	// These are set by the Box, for the send of a SendRecv.
	mutual bool // the receive names the same peer
	swap   bool // it may be eager up to tune.Mail's Swap
	wary   bool // dst could be the src of the call that receives this
}

// Status describes a message that has arrived.
type Status struct{ Source, Tag, Count int }

// A transfer is a request in progress.
type transfer struct {
	Request
	call     *Call // nil if the call has no such half
	pending  bool
	moved    int // bytes of Data so far
	err      error
	node     node[transfer] // among the queued sends, or the posted receives
	wildNode node[transfer] // among the posted receives from any source

	id       uint64 // of the offer, for a rendezvous
	withdraw bool   // all that is left of this send is to say that it is off

	status Status   // of the message that a receive has matched
	offer  *message // that it has claimed, until the data starts to arrive
	from   *inLink  // from the claim on
	into   []byte   // where the offer's data goes, from the grant on
}

func (t *transfer) succeeded() bool { return t.call != nil && !t.pending && t.err == nil }

// A Call is a send, a receive or both, that one goroutine waits for.
type Call struct {
	send, recv    transfer
	number        int // among the box's calls
	state         state
	node, waiting node[Call]
	src, dst      *region.Region // held against Free
	home          []byte         // a wary call's dst
	spare         *[]byte        // which stands in for it

	wakeup chan struct{}
	timer  *time.Timer
	poller poll.Poller
}

func (c *Call) pending() bool { return c.send.pending || c.recv.pending }

// failure returns the error of a half that has ended, if there is one.
func (c *Call) failure() error {
	if c.recv.err != nil {
		return c.recv.err
	}
	return c.send.err
}

// awaited returns the half that a pending call is said to wait for.
func (c *Call) awaited() *transfer {
	if c.recv.pending {
		return &c.recv
	}
	return &c.send
}

// A Box is one member's end of all its links. It is safe for concurrent use.
type Box struct {
	g     *group.Group
	plan  tune.Mail
	scope futex.Scope

	mu        sync.Mutex // for what follows, and for the calls
	calls     list[Call] // from Submit until Wait returns
	spare     []*Call
	submitted int // counts calls
	moves     int // counts everything that has changed
	cloned    int // bytes

	// Scratch.
	copies [2]kernel.Copy
	word   [wordSize]byte
	offer  [1]layout.Places

	menu
	sender
	receiver
	matcher
	waiters
}

// NewBox returns g's mailbox.
func NewBox(g *group.Group) *Box {
	b := &Box{g: g, plan: tune.ForMail(g.Size), scope: g.Job.Scope()}
	b.posted, b.unexpected = index[transfer]{}, index[message]{}
	b.ResetRecipes()
	return b
}

// Submit starts a send, a receive or both; either may be nil. The caller must have entered the
// group, and must call [Box.Wait] before it leaves. done says that there is nothing to wait for.
func (b *Box) Submit(ctx context.Context, send, recv *Request) (c *Call, done bool, err error) {
	if err := b.check(ctx, send, recv); err != nil {
		return nil, true, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.submitted++
	c = b.start(send, recv, false)
	return c, !c.pending(), nil
}

// TryProbe is a probe that does not wait. It reports whether it found a message of
// the right type. The caller must have entered the group.
func (b *Box) TryProbe(probe *Request) (Status, bool, error) {
	ctx := context.Background()
	b.g.Probe()
	c, _, err := b.Submit(ctx, nil, probe)
	if err != nil {
		return Status{}, false, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.recycle(c)
	b.advance(2 * b.plan.Rings[len(b.plan.Rings)-1]) // more than a link holds
	if c.recv.pending {
		b.cancelRecv(&c.recv)
		return Status{}, false, b.g.Err(ctx)
	}
	return c.recv.status, c.recv.err == nil, b.explain(ctx, c.recv.err)
}

// Settle waits for any call that is on the short way. All others hold their buffers' regions.
func (b *Box) Settle() {
	b.mu.Lock()
	defer b.mu.Unlock()
}

// check returns the reason why a call cannot start, if there is one. It marks a SendRecv's send.
func (b *Box) check(ctx context.Context, send, recv *Request) error {
	g := b.g
	for _, r := range [...]*Request{send, recv} {
		switch wild := r == recv; {
		case r == nil:
		case (r.Peer < 0 || r.Peer >= g.Size) && (!wild || r.Peer != Any):
			return fault.Invalid(g.Rank, "%d is not a rank from 0 to %d", r.Peer, g.Size-1)
		case (r.Tag < 0 || r.Tag > math.MaxInt32) && (!wild || r.Tag != Any):
			return fault.Invalid(g.Rank, "tag %d is not between 0 and %d", r.Tag, math.MaxInt32)
		}
	}
	if send != nil && recv != nil {
		if region.Overlap(send.Data, recv.Data) {
			return fault.Invalid(g.Rank, "dst and src overlap")
		}
		send.mutual = send.Peer == recv.Peer
		send.swap = !b.expectsLoan(send, recv)
		send.wary = !send.mutual && region.InWindow(recv.Data)
	}
	if err := g.Err(ctx); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return fault.Cancelled(ctx, err, nil, "not started")
	}
	return nil
}

// start makes a call, whose send may have been sent already.
func (b *Box) start(send, recv *Request, sent bool) *Call {
	var c *Call
	if n := len(b.spare) - 1; n >= 0 {
		c, b.spare = b.spare[n], b.spare[:n]
	} else {
		c = &Call{wakeup: make(chan struct{}, 1), poller: b.g.NewPoller()}
	}
	c.number = b.submitted
	b.calls.push(&c.node, c)
	if send != nil {
		c.send = transfer{Request: *send, call: c, pending: !sent}
		c.src = region.Hold(send.Data)
	}
	if recv != nil {
		c.recv = transfer{Request: *recv, call: c, pending: true}
		c.dst = region.Hold(recv.Data)
	}
	if c.send.wary {
		c.divert()
	}
	if c.send.pending {
		b.submitSend(&c.send)
	}
	if recv != nil {
		b.post(&c.recv)
	}
	if c.pending() {
		b.advance(b.plan.Eager)
	}
	return c
}

// recycle keeps a few finished calls, so that a steady exchange allocates nothing.
func (b *Box) recycle(c *Call) {
	const keep = 64
	b.calls.remove(&c.node)
	c.src.Release()
	c.dst.Release()
	if len(b.spare) < keep && !c.pending() {
		c.send, c.recv, c.src, c.dst, c.home, c.spare = transfer{}, transfer{}, nil, nil, nil, nil
		b.spare = append(b.spare, c)
	}
}

// advance does what can be done without waiting, reading about budget bytes from
// each link.
func (b *Box) advance(budget int) {
	b.advanceSends()
	b.advanceRecvs(budget)
}

// progress notes news for t, such as n more bytes of a rendezvous.
func (b *Box) progress(t *transfer, n int) {
	t.moved += n
	b.moves++
	if t.call.number != b.submitted {
		b.served++
	}
}

// finish ends t, and wakes its goroutine wherever that is waiting.
func (b *Box) finish(t *transfer, err error) {
	if err == nil && t.Kind == layout.Send && b.overtaken() {
		err = fault.Closed()
	}
	t.err, t.pending = err, false
	b.progress(t, 0)
	if c := t.call; c.waiting.listed() {
		b.woken = b.woken || c != b.driver
		b.wake(c)
	}
}

// fail breaks the group with err, if there is one. Every waiter will find it.
func (b *Box) fail(err error) {
	if err != nil {
		_ = b.g.Fail(err)
	}
}

func (b *Box) ring(member int) { b.g.Members[member].Mail.Ring(b.scope) }
