package mail

import (
	"bytes"
	"slices"
	"sync"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/region"
)

// Either call of a message may be about to write the other's src. An eager message has been read
// before its receive writes, and an offer says where its call's buffers are, so that the
// receiver can see to both cases before it grants it.
//
// That leaves a SendRecv whose dst is the src of a call that has not even begun, as in a ring
// that shifts the parts of a window. So one that could be in that position is wary: it makes an
// offer however short its message, and receives into a spare buffer until both halves are done.
// No grant waits for another, so a ring cannot deadlock.

var spares = sync.Pool{New: func() any { return new([]byte) }}

// divert makes a wary call receive into a spare buffer.
func (c *Call) divert() {
	n := len(c.recv.Data)
	c.spare = spares.Get().(*[]byte)
	*c.spare = slices.Grow((*c.spare)[:0], n)[:n]
	c.home, c.recv.Data = c.recv.Data, *c.spare
}

// bringHome ends a wary call of which nothing is pending.
func (c *Call) bringHome() {
	if c.recv.err == nil {
		copy(c.home, c.recv.Data[:c.recv.size()])
	}
	spares.Put(c.spare)
}

// separate keeps a receive's call and that of the offer from writing what the other has yet to
// read. The offer's data waits in a copy, or the call's own send goes on from one.
func (t *transfer) separate(offer *layout.Places) {
	if overlaps(t.into, offer.Src, uint64(len(t.into))) {
		t.into = make([]byte, len(t.into))
	}
	if send := &t.call.send; send.pending && overlaps(send.Data, offer.Dst, offer.DstLen) {
		send.Data = bytes.Clone(send.Data)
	}
}

// overlaps reports whether b has any of the n bytes at a place.
func overlaps(b []byte, place, n uint64) bool {
	at, _ := region.Place(b)
	return max(at, place) < min(at+uint64(len(b)), place+n)
}
