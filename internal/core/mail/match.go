package mail

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/stopwatch"
)

// Receives that have no message yet are posted. Messages that have left the ring and
// have no receive yet are unexpected. Both wait in order, indexed by source and tag, so
// a match costs the same however many others there are. One rule pairs them: the
// message is the first that matches the receive, and the receive is the first that
// matches the message.
//
// An offer and the receive that has claimed it both keep their places until the data
// starts to arrive, because until then either may back out. Whatever would then take
// the place of one of them is held up by the rule, so order survives a cancellation.
//
// Only the first receive under a key can match. Whatever might let it do so names the key
// for a retry, so that nothing ever has to search the receives.
type matcher struct {
	posted     index[transfer] // each under its own key
	unexpected index[message]  // each under all the keys that match it
	anySource  list[transfer]  // the posted receives that name no source
	wildcards  int             // counts the posted receives that have a wildcard
	retries    []key
	blanks     blanks
}

// A message is an unexpected one, or the offer of one.
type message struct {
	layout.Envelope
	link    *inLink
	data    []byte           // of an eager message, or the Places of an offered one
	nodes   [4]node[message] // in the order of keys
	taker   *transfer        // the receive that has claimed an offer
	claimed node[message]
	// void says that the offer's sender has left. Only a receive that names that sender
	// matches it, and fails: skipping it would pass off the next message as this one.
	void   bool
	probed bool // the program knows of it
}

func (r *Request) key() key { return key{int32(r.Peer), int32(r.Tag)} }

func (b *Box) post(t *transfer) {
	b.posted.push(t.key(), &t.node, t)
	if t.Peer == Any {
		b.anySource.push(&t.wildNode, t)
	}
	b.tally(t, 1)
	b.retries = append(b.retries, t.key())
	b.rematch()
}

func (b *Box) unpost(t *transfer) {
	if len(b.unexpected)+b.ended > 0 && b.posted[t.key()].first() == t {
		b.makeWay(t)
	}
	b.posted.remove(t.key(), &t.node)
	if t.Peer == Any {
		b.anySource.remove(&t.wildNode)
	}
	b.tally(t, -1)
}

// tally counts a receive in or out of those that are posted.
func (b *Box) tally(t *transfer, n int) {
	if t.Peer == Any || t.Tag == Any {
		b.wildcards += n
	}
	if t.Peer != Any {
		b.want(t.Peer, n)
	}
}

// makeWay retries the receives that t, the first under its key, may have held up.
func (b *Box) makeWay(t *transfer) {
	switch {
	case t.Tag == Any:
		// Those after the next under t's key are still held up, so each call is passed only once.
		next := b.posted[t.key()].after(&t.node)
		for c := t.call; c != nil && &c.recv != next; {
			c = b.calls.after(&c.node)
			if c != nil && c.recv.pending {
				b.retries = append(b.retries, c.recv.key())
			}
		}
	case t.Peer == Any:
		for source := range b.g.Size {
			b.retry(source, int32(t.Tag))
		}
	default:
		b.retry(t.Peer, int32(t.Tag))
	}
}

// retry makes rematch look at the receives that match a source and a tag.
func (b *Box) retry(source int, tag int32) {
	keys := keys(source, tag)
	b.retries = append(b.retries, keys[:min(1+3*b.wildcards, len(keys))]...)
}

func (b *Box) rematch() {
	for i := 0; i < len(b.retries); i++ { // A match may add more.
		if t := b.posted[b.retries[i]].first(); t != nil {
			b.match(t)
		}
	}
	b.retries = b.retries[:0]
}

// complete ends a posted receive.
func (b *Box) complete(t *transfer, err error) {
	b.unpost(t)
	b.finish(t, err)
}

// firstUnder returns the earliest receive that has one of the first n keys for a source and
// a tag, or nil.
func (b *Box) firstUnder(source int, tag int32, n int) (first *transfer) {
	keys := keys(source, tag)
	for _, k := range keys[:min(1+3*b.wildcards, n)] {
		if t := b.posted[k].first(); t != nil && (first == nil || t.call.number < first.call.number) {
			first = t
		}
	}
	return first
}

// firstPosted returns the earliest receive that matches a source and a tag, or nil.
func (b *Box) firstPosted(source int, tag int32) *transfer { return b.firstUnder(source, tag, 4) }

// firstFor is firstPosted for an unexpected message.
func (b *Box) firstFor(m *message) *transfer { return b.firstUnder(m.link.peer, m.Tag, m.listed()) }

// arrive takes a message or an offer from the ring.
func (b *Box) arrive(l *inLink, e *layout.Envelope, data []byte) {
	t := b.firstPosted(l.peer, e.Tag)
	if t != nil && e.Kind == layout.Eager && t.Kind == layout.Recv && t.suits(e) && b.unexpected[t.key()].first() == nil {
		b.take(l, e, t.Data[:len(data)], 0, data)
		b.deliver(t, l, e)
		return
	}
	m := b.blanks.get(len(data))
	*m = message{Envelope: *e, link: l, data: m.data[:len(data)]}
	b.take(l, e, m.data, 0, data)
	for i, k := range keys(l.peer, e.Tag) {
		b.unexpected.push(k, &m.nodes[i], m)
	}
	if e.Kind == layout.Offered {
		l.offers[e.ID] = m
	}
	b.retry(l.peer, e.Tag)
}

// match gives the first receive under a key its message, if the rule allows.
func (b *Box) match(t *transfer) {
	m := b.unexpected[t.key()].first()
	switch {
	case m == nil && t.Peer != Any && b.in[t.Peer].lost:
		b.complete(t, b.neverSent(t))
	case m == nil || t.offer != nil || b.firstFor(m) != t:
	case m.void:
		b.complete(t, b.unfinished(m.link))
		b.discard(m)
	case m.Kind == layout.Offered && m.link.withdrawing():
		m.link.doubted[t.key()] = true
	default:
		b.pair(t, m)
	}
}

func (b *Box) pair(t *transfer, m *message) {
	t.status = statusOf(m.link, &m.Envelope)
	switch {
	case !t.suits(&m.Envelope):
		m.probed = true
		b.complete(t, b.unsuited(t, m))
	case t.Kind == layout.Probe:
		m.probed = true
		b.complete(t, nil)
	case m.Kind == layout.Eager:
		copy(t.Data, m.data)
		b.deliver(t, m.link, &m.Envelope)
		b.discard(m)
	default:
		b.claim(t, m)
	}
}

// passOn keeps a sender that has long been silent, and may be stopped, from holding up a
// series of receives from any source. The one that has its offer takes another sender's
// message instead, and leaves the offer to the next. That breaks no order, since senders
// have none among themselves.
func (b *Box) passOn(l *inLink) {
	m := l.claims.first()
	if m == nil || m.taker.Peer != Any || m.probed {
		return
	}
	t, now := m.taker, stopwatch.Now()
	l.silentSince = cmp.Or(l.silentSince, now)
	next := b.posted[t.key()].after(&t.node)
	if now-l.silentSince < group.Tick || next == nil || next.Kind != layout.Recv || !next.suits(&m.Envelope) {
		return
	}
	for source := range b.g.Size {
		other := b.unexpected[key{int32(source), int32(t.Tag)}].first()
		if source != l.peer && other != nil && !other.void && b.firstFor(other) == t && t.suits(&other.Envelope) && l.revoke(m) {
			other.link.silentSince = 0
			b.unclaim(m)
			b.pair(t, other)
			b.rematch()
			return
		}
	}
}

func statusOf(l *inLink, e *layout.Envelope) Status {
	return Status{Source: l.peer, Tag: int(e.Tag), Count: int(e.Count)}
}

func (r *Request) suits(e *layout.Envelope) bool {
	return e.Elem == r.Elem && (r.Kind == layout.Probe || e.Count <= int64(r.Count))
}

func (b *Box) unsuited(t *transfer, m *message) error {
	want := "expects " + t.Elem.String()
	if m.Elem == t.Elem {
		want = "has room for fewer"
	}
	return fault.New(fault.ErrMismatch, []int{m.link.peer},
		"%v: rank %d sent %d %v with tag %d, but rank %d %s (dst holds %d); the message is still queued",
		fault.ErrMismatch, m.link.peer, m.Count, m.Elem, m.Tag, b.g.Rank, want, t.Count)
}

// deliver ends a receive that has its eager message, and gives the sender its credit back.
func (b *Box) deliver(t *transfer, l *inLink, e *layout.Envelope) {
	t.status = statusOf(l, e)
	l.consume(t.size())
	l.shared.Consumed.Store(l.consumed)
	b.complete(t, nil)
}

// listed returns how many of its keys m is under.
func (m *message) listed() int {
	if m.void {
		return 2
	}
	return len(m.nodes)
}

// unlist takes m from under its keys, from that one on, and from its receive.
func (b *Box) unlist(m *message, from int) {
	if m.taker != nil {
		b.unclaim(m)
	}
	keys := keys(m.link.peer, m.Tag)
	for i := from; i < m.listed(); i++ {
		b.unexpected.remove(keys[i], &m.nodes[i])
	}
	delete(m.link.offers, m.ID)
	b.retry(m.link.peer, m.Tag)
}

func (b *Box) discard(m *message) {
	b.unlist(m, 0)
	b.blanks.put(m, b.plan.Credit)
}

// withdrawing reports whether a withdrawal is on its way. It may be that of any of l's offers.
func (l *inLink) withdrawing() bool { return l.shared.Withdrawn.Load() != l.withdrawals }

// withdraw acts on the withdrawal of an offer.
func (b *Box) withdraw(l *inLink, id uint64) {
	l.withdrawals++
	if m := l.offers[id]; m != nil {
		b.discard(m)
	}
	if !l.withdrawing() {
		b.retries = slices.AppendSeq(b.retries, maps.Keys(l.doubted))
		l.doubted = map[key]bool{}
	}
}

// blanks keeps messages for reuse, so that a steady exchange allocates nothing
// whatever its mix of lengths. Each has room for a power of two.
type blanks struct {
	byRoom [24]list[message]
	cost   int
}

func roomClass(n int) int { return bits.Len(uint(max(n, 16) - 1)) }

// get returns a message with room for n bytes.
func (p *blanks) get(n int) *message {
	class := roomClass(n)
	m := p.byRoom[class].last()
	if m == nil {
		return &message{data: make([]byte, 0, 1<<class)}
	}
	p.byRoom[class].remove(&m.nodes[0])
	p.cost -= cap(m.data) + messageCost
	return m
}

// put keeps m. Past limit bytes it drops all the others, so that lengths no longer
// in use do not hold the space for good.
func (p *blanks) put(m *message, limit int) {
	if p.cost+cap(m.data)+messageCost > limit {
		*p = blanks{}
	}
	p.byRoom[roomClass(cap(m.data))].push(&m.nodes[0], m)
	p.cost += cap(m.data) + messageCost
}
