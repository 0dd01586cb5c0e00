package mail

import (
	"maps"
	"math/bits"
	"slices"
	"time"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/ring"
)

type receiver struct {
	in        []inLink     // by member
	listening list[inLink] // those that a pending receive names, or is filled from
	first     int          // the link that receives from any source last looked at first, for fairness
	ended     int          // counts links
}

type inLink struct {
	chain
	ring   *ring.Reader
	wanted int // counts the receives that keep it in listening
	node   node[inLink]

	offers  map[uint64]*message // the unexpected ones, by ID
	doubted map[key]bool        // has the receives that wait for a withdrawal to arrive
	claims  list[message]       // offers that have a receive; the first is granted
	lent    bool                // with the receive's buffer
	filling *transfer           // the receive whose data is coming through the ring

	warm  *tray         // the one that this rank read last
	began time.Duration // when the first record of a timed message was opened, or 0
	// By bits of length, the recipe of the last message, until one as long is sent back.
	led [bits.UintSize]uint8

	withdrawals uint64 // those that have come through the ring
	consumed    uint64 // credit
	streamed    int    // bytes, in all
	owing       bool   // the sender has yet to get back the room and credit of the last message
	ended       bool   // nothing more will be read from it
	lost        bool   // because its sender is gone

	silentSince time.Duration // for passOn; 0 after each record
}

func (b *Box) linkFrom(peer int) *inLink {
	if b.in == nil {
		b.in = make([]inLink, b.g.Size)
		for peer := range b.in {
			c := chain{peer: peer, next: &b.g.LinksTo(b.g.Rank)[peer]}
			b.in[peer] = inLink{chain: c, offers: map[uint64]*message{}, doubted: map[key]bool{}}
		}
	}
	return &b.in[peer]
}

// want adds n to the number of receives that name a source, or are filled from it.
func (b *Box) want(source, n int) {
	l := b.linkFrom(source)
	if l.wanted == 0 {
		b.listening.push(&l.node, l)
	}
	l.wanted += n
	if l.wanted == 0 {
		b.listening.remove(&l.node)
	}
}

func (b *Box) advanceRecvs(budget int) {
	b.rematch()
	if b.anySource.first() == nil {
		for l := range b.listening.all() {
			b.drain(l, budget)
		}
		return
	}
	b.first++
	drained := true
	for i := range b.g.Size {
		l := b.linkFrom((b.first + i) % b.g.Size)
		drained = b.drain(l, budget) && drained
		b.passOn(l)
	}
	if drained && b.ended == b.g.Size-1 && b.ended > 0 && !b.linkTo(b.g.Rank).node.listed() {
		for t := range b.anySource.all() { // Nobody is left to send.
			if b.unexpected[t.key()].first() == nil {
				b.complete(t, b.neverSent(t))
			}
		}
	}
}

// drain reads from l while a receive could be served by it. It reports false if it
// stopped at the budget.
func (b *Box) drain(l *inLink, budget int) bool {
	if l.lent {
		b.followLoan(l)
	}
	for gone := false; !l.ended && (l.wanted > 0 || b.anySource.first() != nil); {
		if budget <= 0 {
			return false
		}
		record, err := b.peek(l)
		if record != nil {
			var e layout.Envelope
			data := b.unpack(l, record, &e)
			err = b.open(l, &e, data)
			budget -= layout.RecordLen(len(data))
		}
		switch {
		case err != nil:
			b.fail(err)
			return true
		case record != nil:
			b.release(l)
		case gone:
			b.endLink(l)
		case b.g.Gone(l.peer):
			gone = true // Look once more: all that it sent is now in the ring.
		default:
			return true
		}
		b.rematch()
	}
	return true
}

// peek returns the next record of l, or nil.
func (b *Box) peek(l *inLink) ([]byte, error) {
	b.repay(l)
	for {
		next := l.next.Load() // read first: once it is set, this ring gets no more
		if l.ring != nil {
			if record, err := l.ring.Peek(); record != nil || err != nil {
				return record, err
			}
		}
		if next == 0 || l.ranges == len(b.plan.Rings) {
			return nil, nil
		}
		mem, err := b.extend(&l.chain, next)
		if err != nil {
			return nil, err
		}
		if l.ring, err = ring.NewReader(mem); err != nil {
			return nil, err
		}
	}
}

// open acts on one record from l.
func (b *Box) open(l *inLink, e *layout.Envelope, data []byte) error {
	switch {
	case b.isEager(e, data), e.Kind == layout.Offered && e.Tag >= 0 && e.Count >= 0 && len(data) == layout.PlacesSize:
		b.arrive(l, e, data)
	case e.Kind == layout.Withdrawn:
		b.withdraw(l, e.ID)
	case e.Kind == layout.Data && b.accept(l, e.ID) && len(data) <= l.filling.size()-l.filling.moved:
		b.take(l, e, l.filling.into, l.filling.moved, data)
		b.filled(l, len(data))
	case e.Kind == layout.Written && l.lent && b.accept(l, e.ID):
		b.take(l, e, l.filling.into, l.filling.size(), nil)
		b.filled(l, l.filling.size()-l.filling.moved)
	default:
		return fault.Damaged("a message's envelope is wrong")
	}
	return nil
}

// isEager reports whether a record is an eager message, and undamaged.
func (b *Box) isEager(e *layout.Envelope, data []byte) bool {
	return e.Kind == layout.Eager && e.Tag >= 0 && e.Count >= 0 && len(data) <= b.plan.Swap && e.Count*int64(e.Elem.Size()) == int64(len(data))
}

// consume frees the credit of an eager message of n bytes.
func (l *inLink) consume(n int) { l.consumed += uint64(n + messageCost) }

func (b *Box) repay(l *inLink) {
	if l.owing {
		l.owing = false
		l.shared.Consumed.Store(l.consumed)
		b.release(l)
	}
}

// release gives the room of the record that peek returned back to the sender.
func (b *Box) release(l *inLink) {
	l.silentSince = 0
	l.ring.Release()
	b.ring(l.peer)
	b.moves++
}

// accept reports whether data may arrive for that offer. The first to do so makes its
// match final.
func (b *Box) accept(l *inLink, id uint64) bool {
	if m := l.claims.first(); l.filling == nil && m != nil && m.ID == id {
		t := m.taker
		l.filling, t.id = t, id
		b.want(l.peer, 1)
		b.discard(m)
		b.unpost(t)
	}
	return l.filling != nil && l.filling.id == id
}

// size returns the length in bytes of the message that a receive has matched.
func (t *transfer) size() int { return t.status.Count * t.Elem.Size() }

// filled counts n more bytes as having arrived for l's receive.
func (b *Box) filled(l *inLink, n int) {
	t := l.filling
	l.streamed += n
	b.progress(t, n)
	if t.moved == t.size() {
		if buffer.Address(t.into) != buffer.Address(t.Data) {
			copy(t.Data, t.into)
		}
		b.endFill(l)
		b.finish(t, nil)
	}
}

func (b *Box) endFill(l *inLink) {
	l.filling = nil
	b.want(l.peer, -1)
}

// claim gives an offer to a receive, for as long as neither backs out.
func (b *Box) claim(t *transfer, m *message) {
	m.taker, t.offer, t.from = t, m, m.link
	m.link.claims.push(&m.claimed, m)
	if m.link.claims.first() == m {
		b.grant(m)
	}
}

func (b *Box) unclaim(m *message) {
	l := m.link
	granted := l.claims.first() == m
	l.claims.remove(&m.claimed)
	m.taker.offer, m.taker = nil, nil
	if granted && l.lent {
		b.recall(l)
	}
	if next := l.claims.first(); granted && next != nil {
		b.grant(next)
	}
}

// grant asks for the data of a claimed offer.
func (b *Box) grant(m *message) {
	if l, t := m.link, m.taker; !l.ended {
		t.into = t.Data[:t.size()]
		t.separate(layout.At[layout.Places](m.data))
		b.lend(l, t.into)
		l.shared.Grant.Store(2 * m.ID)
		b.ring(l.peer)
		b.moves++
	}
}

// revoke takes back the grant of m, unless its sender has begun.
func (l *inLink) revoke(m *message) bool { return l.shared.Grant.CompareAndSwap(2*m.ID, 0) }

// endLink notes that nothing more will come from l.
func (b *Box) endLink(l *inLink) {
	l.ended, l.lost = true, true
	b.ended++
	if m := l.claims.first(); l.lent && !l.revoke(m) {
		b.accept(l, m.ID) // Its buffer is spoiled, so it cannot go on to another message.
	}
	if t := l.filling; t != nil {
		b.endFill(l)
		b.finish(t, b.unfinished(l))
	}
	for _, m := range l.offers {
		b.unlist(m, 2)
		m.void = true
	}
	b.retries = slices.AppendSeq(b.retries, maps.Keys(b.posted))
}

func (t *transfer) filling() bool { return t.from != nil && t.from.filling == t }

// cancelRecv takes a pending receive back, and reports whether its message, if
// it had one, is left whole for another.
func (b *Box) cancelRecv(t *transfer) (clean bool) {
	l, m := t.from, t.offer
	clean = !t.filling() && (m == nil || l.claims.first() != m || l.ended || l.revoke(m))
	if !clean {
		l.ended = true // The rest of the message has nowhere to go.
	}
	if t.filling() {
		b.endFill(l)
	} else {
		b.unpost(t)
	}
	if m != nil {
		b.unclaim(m)
	}
	t.pending = false
	return clean
}
