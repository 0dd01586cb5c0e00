package layout

import (
	"sync/atomic"
	"unsafe"
)

// Sizes of the fixed parts of a link.
const (
	LinkSize     = int(unsafe.Sizeof(Link{}))
	EnvelopeSize = int(unsafe.Sizeof(Envelope{}))
)

// A link carries one member's messages to another. It is a chain of ranges, each a
// Link and then a ring larger than the one before. The second ends with the link's tray.
// Later ranges use only Next and TrayTaken.

// Link is the head of one of a link's ranges.
type Link struct {
	// Grant is twice the number of the offered message that the receiver wants
	// next. The sender adds one when it starts on it.
	Grant atomic.Uint64
	// Loan is the state of the buffer that the receiver may lend with a grant, plus
	// LoanUnit times the bytes that the sender has written to it.
	Loan atomic.Uint64
	Into Ref // that buffer, between processes
	_    [spacing - 16 - RefSize]byte

	// Consumed is the credit that the receiver has given back.
	Consumed atomic.Uint64
	// Took is the nanoseconds that the receiver spent on a timed message. The sender clears it.
	Took atomic.Int64
	_    [spacing - 16]byte

	// TrayTaken is 1 from when either member claims the tray until the other has read it.
	TrayTaken atomic.Uint32
	_         [spacing - 4]byte

	// Withdrawn counts the offers that the sender has taken back, including
	// those whose envelope has not yet found room in the ring.
	Withdrawn atomic.Uint64
	// Next is the offset of the range that the sender has moved on to, or 0.
	Next atomic.Int64
	_    [spacing - 16]byte
}

// The states in Link.Loan.
const (
	LoanNone = iota
	LoanOut
	LoanInUse    // the sender is writing to it
	LoanRecalled // the receiver has taken it back
	LoanUnit
)

// An Envelope starts every record in a link's ring.
type Envelope struct {
	Kind EnvelopeKind
	// Tray says where the data is, if not in the record, which then holds its length.
	Tray   uint8
	Recipe uint8 // its number in the list that both ends have
	Timed  uint8 // what the receiver is to time, or 0
	Tag    int32
	Elem   Elem
	Count  int64  // of elements in the whole message
	ID     uint64 // of an offered message
}

// The trays in an Envelope.
const (
	SendersTray   = 1 + iota // that of the link which the record is in
	ReceiversTray            // that of the link in the other direction
)

// What an Envelope can ask to have timed.
const (
	TimeCopies  = 1 + iota // until the message is in the receive's buffer
	TimeReading            // that, and reading the buffer
)

// An EnvelopeKind says what a record in a link's ring is.
type EnvelopeKind uint8

// The kinds of envelope.
const (
	Eager     EnvelopeKind = 1 + iota // a message, with all its data
	Offered                           // a message whose data waits for a grant, with its Places
	Data                              // the next chunk of the granted message
	Written                           // the granted message is all in the lent buffer
	Withdrawn                         // an offered message is not coming after all
)

// Places is the data of an offer: the region.Place of a message's source, and the bytes that its sender will write once
// the message has been granted, if those could be the receiver's source.
type Places struct{ Src, Dst, DstLen uint64 }

// PlacesSize is the length of Places, which fits in its envelope's cache line.
const PlacesSize = 24

// firstLine is how much of a record shares a cache line with the ring's length word.
const firstLine = 64 - 8

// RecordLen returns the length of a record with n bytes of data. They follow the
// envelope if they fit in its cache line, and otherwise start on the next.
func RecordLen(n int) int {
	if EnvelopeSize+n <= firstLine {
		return EnvelopeSize + n
	}
	return firstLine + n
}

// Record returns the parts of a record, which is at least EnvelopeSize long.
func Record(record []byte) (*Envelope, []byte) {
	if len(record) <= firstLine {
		return At[Envelope](record), record[EnvelopeSize:]
	}
	return At[Envelope](record), record[firstLine:]
}
