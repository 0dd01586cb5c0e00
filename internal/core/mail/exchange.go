package mail

import (
	"context"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/cpu"
)

const (
	// quickLooks bounds the spin of recvNow, which holds the mutex, to about a microsecond.
	quickLooks = 32
	// A run of quick calls keeps the waiting ones from driving, so one in this many does it for them.
	callsPerAdvance = 256
	// Up to this length, a message's room and credit go back only when its link is next
	// read. By then this rank has usually sent something, and has time to spare.
	maxOwed = 4 << 10
)

// Exchange is [Box.Submit] and then [Box.Wait]. Most short messages need neither: they go
// straight into the ring, and straight out of it.
func (b *Box) Exchange(ctx context.Context, send, recv *Request, report *Report) (Status, error) {
	if err := b.check(ctx, send, recv); err != nil {
		return Status{}, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.submitted++
	if b.submitted%callsPerAdvance == 0 && b.waiting.first() != nil {
		b.advance(b.plan.Eager)
	}
	sent := send != nil && b.sendNow(send)
	if sent && b.overtaken() {
		return Status{}, fault.Closed()
	}
	if sent && recv == nil {
		b.count(report, send, nil, Status{})
		return Status{}, nil
	}
	if sent || send == nil {
		if status, ok := b.recvNow(recv); ok {
			b.count(report, send, recv, status)
			return status, nil
		}
	}
	return b.wait(ctx, b.start(send, recv, sent), report)
}

// sendNow sends r as an eager message if it has nothing to wait for, and reports whether it did.
func (b *Box) sendNow(r *Request) bool {
	l := b.linkTo(r.Peer)
	return l.queued.first() == nil && !b.g.Gone(r.Peer) && b.mayBeEager(l, r) && b.putEager(l, r)
}

// recvNow receives r if the next record from its source is an eager message that is
// rightly its own, and reports whether it did.
func (b *Box) recvNow(r *Request) (Status, bool) {
	if r.Kind != layout.Recv || r.Peer == Any || b.unexpected[r.key()].first() != nil {
		return Status{}, false
	}
	l := b.linkFrom(r.Peer)
	if l.ring == nil || l.ended {
		return Status{}, false
	}
	b.repay(l)
	record, _ := l.ring.Peek() // The slow path meets any error again.
	for i := 0; record == nil && i < quickLooks && b.g.Plan.Crowd == 1; i++ {
		cpu.Pause()
		record, _ = l.ring.Peek()
	}
	var e layout.Envelope
	data := b.unpack(l, record, &e)
	if !b.isEager(&e, data) || r.Tag != Any && r.Tag != int(e.Tag) || !r.suits(&e) || b.firstPosted(l.peer, e.Tag) != nil {
		return Status{}, false
	}
	b.take(l, &e, r.Data[:len(data)], 0, data)
	l.consume(len(data))
	l.owing = true
	if len(data) > maxOwed {
		b.repay(l)
	}
	return statusOf(l, &e), true
}
