package layout

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// Trace is what a member is doing, for huddle inspect. Only that member touches
// it, so keeping it costs a few stores to its own cache. A reader may see it
// half written.
type Trace struct {
	Begun, Ended uint64  // collectives so far; they differ during one
	Calls        [7]Call // call number n, counting from 1, is at n%7

	// While it sleeps in a message call, Waiting is Send, Recv or Probe.
	Waiting   uint32
	Peer, Tag int32 // negative for a wildcard

	Behind atomic.Int32 // collectives that have been called, and wait for an earlier Start
	_      [56]byte
}

// Record notes the call that has just begun.
func (t *Trace) Record(c Call) { t.Calls[t.Begun%uint64(len(t.Calls))] = c }

// Header is the start of a slot. A member's two slots take turns, by the parity
// of the step. The inline payload follows in the same cache line.
type Header struct {
	Stamp atomic.Uint32 // the step that this slot was last posted for
	Offer Offer
	Call  Call
}

// Fill sets all of h but its stamp. It goes field by field, because c has just been
// written that way, and a wider load would have to wait for those stores to retire.
func (h *Header) Fill(offer Offer, c *Call) {
	h.Call.Count, h.Call.Kind, h.Call.Format = c.Count, c.Kind, c.Format
	h.Call.Op, h.Call.Digest, h.Call.Root, h.Offer = c.Op, c.Digest, c.Root, offer
}

// Latest returns the later of a member's two stamps.
func Latest(a, b uint32) uint32 {
	if int32(b-a) > 0 {
		return b
	}
	return a
}

// An Offer says how a member has made its data available in the opening step.
type Offer uint32

// The bits of an Offer.
const (
	OfferInline       Offer = 1 << iota // all of it is in the slot
	OfferOnePiece                       // all of it is staged
	OfferDirect                         // peers can reach the buffers themselves
	OfferStaged                         // the first chunk is staged
	OfferStagedAnyway                   // the same, although peers could have reached the buffers
	OfferInPlace                        // dst is src
	OfferInvalid                        // an argument is bad, and nothing is on offer
	OfferExposed                        // peers may have the same memory; see the Footprint

	// OfferNothing says that the member has no data to give, so any path will do.
	OfferNothing = OfferInline | OfferOnePiece | OfferDirect | OfferStaged | OfferStagedAnyway
)

// The top of an Offer holds two times of the member's last timed call, which thus cost no cache
// line of their own. Each is a small floating-point number of nanoseconds.
const (
	timeBits     = 12
	fractionBits = 7
	timeMask     = 1<<timeBits - 1
)

// OfferTimes returns the bits for a call that took that long until the end of its opening step,
// and after it.
func OfferTimes(before, after time.Duration) Offer {
	pack := func(d time.Duration) Offer {
		ns := uint64(max(d, 0))
		exponent := max(bits.Len64(ns)-fractionBits-1, 0)
		return Offer(min(uint64(exponent)<<fractionBits+ns>>exponent, timeMask))
	}
	return pack(before)<<(32-2*timeBits) | pack(after)<<(32-timeBits)
}

// Times undoes [OfferTimes], to within 1%, up to about four minutes.
func (o Offer) Times() (before, after time.Duration) {
	unpack := func(packed Offer) time.Duration {
		exponent := max(packed>>fractionBits, 1) - 1
		return time.Duration(packed-exponent<<fractionBits) << exponent
	}
	return unpack(o >> (32 - 2*timeBits) & timeMask), unpack(o >> (32 - timeBits))
}

// A Ref locates part of an allocation. For the direct path, a board starts with
// [Refs].
type Ref struct {
	Base, Size int64 // the allocation's range
	Off, Len   int64 // the part of it
}

// Refs counts the [Ref]s that follow it: those of src, then those of dst,
// which an offer in place leaves out.
type Refs struct {
	Src, Dst int64
	_        [16]byte
}
