package mail

import (
	"sync/atomic"

	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/cpu"
	"github.com/huddle/huddle/internal/machine/region"
	"github.com/huddle/huddle/internal/machine/stopwatch"
	"github.com/huddle/huddle/ring"
)

// messageCost is the credit that each eager message takes besides its data.
const messageCost = 128

type sender struct {
	out    []*outLink    // by member; nil until used
	active list[outLink] // those that may have sends pending
}

// A chain is one end's place in a link's ranges.
type chain struct {
	peer   int
	shared *layout.Link  // the first range's head
	loan   *job.Loan     // how goroutine ranks pass a buffer
	tray   tray          // from the second range on
	ranges int           // how many this end has reached
	next   *atomic.Int64 // where the offset of the one after them goes
}

// extend maps the next range, which is at off, and returns its ring's memory.
func (b *Box) extend(c *chain, off int64) ([]byte, error) {
	mem, err := b.g.MapLink(off, group.LinkLen(&b.plan, c.ranges))
	if err != nil {
		return nil, err
	}
	head, ringEnd := layout.At[layout.Link](mem), len(mem)-b.plan.Tray(c.ranges)
	if c.ranges == 0 {
		c.shared, c.loan = head, &b.g.Job.Loans(layout.NewHandle(off, 1))[0]
	} else if ringEnd < len(mem) {
		c.tray = tray{mem[ringEnd:], &head.TrayTaken}
	}
	c.ranges, c.next = c.ranges+1, &head.Next
	return mem[layout.LinkSize:ringEnd], nil
}

type outLink struct {
	chain
	ring *ring.Writer
	node node[outLink]

	queued    list[transfer] // not yet in the ring, in the order they were submitted
	offered   map[uint64]*transfer
	streaming *transfer       // the granted send, once it has begun
	chunks    layout.Envelope // of its data; Written if that goes straight to a lent buffer
	lastID    uint64
	streamed  int // bytes, in all
	announced int // envelopes that may have had to wait

	spent, consumed uint64 // credit
	timing
}

func (b *Box) submitSend(t *transfer) {
	l := b.linkTo(t.Peer)
	l.queued.push(&t.node, t)
	if !l.node.listed() {
		b.active.push(&l.node, l)
	}
	b.flush(l)
}

func (b *Box) linkTo(peer int) *outLink {
	g := b.g
	if b.out == nil {
		b.out = make([]*outLink, g.Size)
	}
	if b.out[peer] == nil {
		g.Job.Probe(g.Origins[peer])
		b.out[peer] = &outLink{chain: chain{peer: peer, next: &g.LinksTo(peer)[g.Rank]}, offered: map[uint64]*transfer{}}
	}
	return b.out[peer]
}

// grow moves l on to a new and larger ring.
func (b *Box) grow(l *outLink) error {
	j, n, next := b.g.Job, group.LinkLen(&b.plan, l.ranges), l.next
	off, err := j.Carve(n)
	if err != nil {
		return err
	}
	mem, err := b.extend(&l.chain, off)
	if err != nil {
		j.Release(off, n)
		return err
	}
	l.ring, err = ring.NewWriter(mem)
	next.Store(off)
	return err
}

func (b *Box) advanceSends() {
	for l := range b.active.all() {
		b.flush(l)
		b.stream(l)
		if l.queued.first() == nil && len(l.offered) == 0 && l.streaming == nil {
			b.active.remove(&l.node)
		}
	}
}

// flush announces as many of l's queued sends as there is room for.
func (b *Box) flush(l *outLink) {
	if b.g.Gone(l.peer) {
		b.failSends(l)
	}
	for t := l.queued.first(); t != nil && b.announce(l, t); t = l.queued.first() {
		l.queued.remove(&t.node)
	}
}

func (b *Box) failSends(l *outLink) {
	lost := b.g.Loss(l.peer)
	for t := range l.queued.all() {
		b.finish(t, lost)
	}
	for _, t := range l.offered {
		b.finish(t, lost)
	}
	if l.streaming != nil {
		b.finish(l.streaming, lost)
	}
	l.queued, l.offered, l.streaming = list[transfer]{}, nil, nil
}

// announce puts t's envelope in the ring, which it grows if need be. It reports false if t
// must wait for room.
func (b *Box) announce(l *outLink, t *transfer) bool {
	for !b.putEnvelope(l, t) {
		if l.ranges == len(b.plan.Rings) || t.withdraw { // A withdrawal must not fail.
			return false
		}
		if err := b.grow(l); err != nil {
			b.finish(t, err)
			return true
		}
	}
	if t.id == 0 || t.withdraw {
		b.finish(t, nil)
	}
	l.announced++
	return true
}

func (b *Box) putEnvelope(l *outLink, t *transfer) bool {
	e := t.envelope(layout.Offered)
	switch {
	case t.withdraw:
		e.Kind, e.ID = layout.Withdrawn, t.id
		return b.put(l, &e, nil)
	case b.mayBeEager(l, &t.Request):
		return b.putEager(l, &t.Request)
	}
	e.ID = l.lastID + 1
	offer := &b.offer[0]
	offer.Src, _ = region.Place(t.Data)
	offer.Dst, _ = region.Place(t.call.home)
	offer.DstLen = uint64(len(t.call.home))
	if !l.holds(min(len(t.Data), b.plan.Swap)) || !b.put(l, &e, buffer.Bytes(b.offer[:])) {
		return false
	}
	l.lastID, t.id, l.offered[e.ID] = e.ID, e.ID, t
	return true
}

func (b *Box) putEager(l *outLink, r *Request) bool {
	e, n := r.envelope(layout.Eager), len(r.Data)
	switch {
	case !l.holds(n):
		return false
	case n < tune.MinMail:
		if !b.put(l, &e, r.Data) {
			return false
		}
	case b.reserve(l, n) == nil:
		return false
	default:
		b.choose(l, r, tune.OnePiece, &e)
		b.putData(l, &e, r.Data)
	}
	l.spent += uint64(n + messageCost)
	return true
}

func (r *Request) envelope(kind layout.EnvelopeKind) layout.Envelope {
	return layout.Envelope{Kind: kind, Tag: int32(r.Tag), Elem: r.Elem, Count: int64(r.Count)}
}

// holds reports whether l's ring is large enough for a record with n bytes of data.
func (l *outLink) holds(n int) bool { return l.ring != nil && layout.RecordLen(n) <= l.ring.MaxChunk() }

// mayBeEager reports whether a send is short enough, and l has the credit for it.
func (b *Box) mayBeEager(l *outLink, r *Request) bool {
	if r.wary || len(r.Data) > b.plan.Swap || len(r.Data) > b.plan.Eager && !r.swap {
		return false
	}
	need, credit := l.spent+uint64(len(r.Data)+messageCost), uint64(b.plan.Credit)
	if need-l.consumed > credit {
		l.consumed = l.shared.Consumed.Load()
	}
	return need-l.consumed <= credit
}

// stream sends one chunk of the offer that the receiver has granted. Sending no more
// lets two ranks that exchange messages read each other's chunks while those are
// still in cache.
func (b *Box) stream(l *outLink) {
	switch t := l.streaming; {
	case t == nil:
		b.begin(l) // The first chunk waits a pass, in which this rank may owe a grant too.
	case l.chunks.Kind == layout.Written:
		if t.moved < len(t.Data) {
			b.fail(b.fillLoan(l))
		}
		if t.moved == len(t.Data) && b.put(l, &l.chunks, nil) {
			b.sent(l, 0)
		}
	case b.putData(l, &l.chunks, b.nextChunk(l)):
		b.sent(l, len(b.nextChunk(l)))
	}
}

func (b *Box) nextChunk(l *outLink) []byte {
	rest := l.streaming.Data[l.streaming.moved:]
	return rest[:min(len(rest), int(b.recipe(&l.chunks).Chunk))]
}

// sent follows a record with n more bytes of l's streaming send.
func (b *Box) sent(l *outLink, n int) {
	t := l.streaming
	l.streamed += n
	b.progress(t, n)
	if t.moved == len(t.Data) {
		l.streaming = nil
		b.finish(t, nil)
	}
}

// begin takes up the receiver's grant, if there is one. It waits
// for room first, since until it has begun either end can back out.
func (b *Box) begin(l *outLink) {
	if len(l.offered) == 0 {
		return
	}
	grant := l.shared.Grant.Load()
	t := l.offered[grant/2]
	if t == nil || grant%2 != 0 || b.reserve(l, min(len(t.Data), b.plan.Swap)) == nil || !l.shared.Grant.CompareAndSwap(grant, grant+1) {
		return
	}
	b.moves++
	delete(l.offered, t.id)
	l.streaming, l.chunks = t, layout.Envelope{Kind: layout.Data, ID: t.id}
	if l.shared.Loan.Load() != layout.LoanNone {
		b.choose(l, &t.Request, tune.Lendable, &l.chunks)
	} else if len(t.Data) >= tune.MinMail {
		b.choose(l, &t.Request, tune.Staged, &l.chunks)
	}
}

// reserve returns room for a record with n bytes of data, or nil.
func (b *Box) reserve(l *outLink, n int) []byte {
	record, err := l.ring.Reserve(layout.RecordLen(n))
	b.fail(err)
	return record
}

// put adds a record to the ring, if there is room.
func (b *Box) put(l *outLink, e *layout.Envelope, data []byte) bool {
	record := b.reserve(l, len(data))
	if record == nil {
		return false
	}
	envelope, room := layout.Record(record)
	*envelope = *e
	if e.Recipe == 0 {
		cpu.Publish(room, data)
	} else {
		b.publish(b.recipe(e), room, data)
	}
	l.ring.Commit()
	if e.Timed != 0 && l.first == 0 { // The commit has waited for the copy's stores.
		l.first = max(stopwatch.Now()-l.began, 1)
	}
	b.ring(l.peer)
	b.moves++
	return true
}

// overtaken reports, after the last record of a send, whether Close may have come before
// it. The receiver reads no further once it has seen that, so the send must not succeed.
func (b *Box) overtaken() bool { return b.g.Closed() }

// cancelSend takes a pending send back, and reports whether the receiver is
// left none the worse. If the offer is out, t stays pending as its withdrawal.
func (b *Box) cancelSend(t *transfer) (clean bool) {
	switch l := b.out[t.Peer]; {
	case l.streaming == t:
		l.streaming, t.pending = nil, false
		return false
	case t.id != 0:
		delete(l.offered, t.id)
		l.shared.Withdrawn.Add(1)
		t.withdraw, t.Data = true, nil
		l.queued.push(&t.node, t)
	default:
		l.queued.remove(&t.node)
		t.pending = false
	}
	return true
}
