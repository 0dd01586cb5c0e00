package meet

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/bitmap"
)

// A verb says what a message is for.
type verb uint8

const (
	hello   verb = iota + 1 // client: rank, size, version, and its Info as the body
	roster                  // server: its rank, and who is absent; the first one admits
	more                    // client: it has read the roster and can take another
	leave                   // client: it gives up, for the reason in the body
	grant                   // server: the files, which ride along
	failure                 // server: kind, ranks, absent, and the text as the body
	report                  // launcher: size, and ranks that have ended, so that the meeting fails
	excuse                  // launcher: likewise, but it goes ahead without them
)

// A message is one packet. Its form must never change, or programs of
// different versions could not tell each other that they differ.
type message struct {
	verb          verb
	kind          Kind
	rank, size    int
	version       uint32
	ranks, absent []int
	body          []byte
}

// header starts a packet, little-endian. Two bitmaps and the body follow it.
type header struct {
	Magic                   [6]byte
	Verb                    verb
	Kind                    Kind
	Version                 uint32
	Rank, Size              uint16
	RanksBytes, AbsentBytes uint16
}

// wireRanks is the largest size that a message can carry. It is part of the form,
// and leaves room so that a version with larger jobs is told of a mismatch.
const wireRanks = 4096

const _ = uint(wireRanks - layout.MaxRanks) // every job fits

const (
	headerBytes = 20
	maxBitmap   = wireRanks / 8
	maxBody     = 2048
	maxPacket   = headerBytes + 2*maxBitmap + maxBody
)

var (
	magic      = [6]byte{'h', 'u', 'd', 'd', 'l', 'e'}
	errGarbage = errors.New("not a message of the handshake")
)

// encode cuts a body that is too long, which only an error's text can be.
func (m message) encode() []byte {
	ranks, absent := bitmap.Of(m.ranks), bitmap.Of(m.absent)
	head, _ := binary.Append(nil, binary.LittleEndian, header{ // fails only on types of no fixed size
		Magic: magic, Verb: m.verb, Kind: m.kind, Version: m.version,
		Rank: uint16(m.rank), Size: uint16(m.size),
		RanksBytes: uint16(len(ranks)), AbsentBytes: uint16(len(absent)),
	})
	return bytes.Join([][]byte{head, ranks, absent, m.body[:min(len(m.body), maxBody)]}, nil)
}

// decode keeps no reference to packet.
func decode(packet []byte) (message, error) {
	var h header
	if _, err := binary.Decode(packet, binary.LittleEndian, &h); err != nil || h.Magic != magic {
		return message{}, errGarbage
	}
	rest, ranks, absent := packet[headerBytes:], int(h.RanksBytes), int(h.AbsentBytes)
	if ranks > maxBitmap || absent > maxBitmap || ranks+absent > len(rest) {
		return message{}, errGarbage
	}
	m := message{
		verb: h.Verb, kind: h.Kind, rank: int(h.Rank), size: int(h.Size), version: h.Version,
		ranks:  bitmap.Numbers(rest[:ranks]),
		absent: bitmap.Numbers(rest[ranks : ranks+absent]),
		body:   bytes.Clone(rest[ranks+absent:]),
	}
	switch {
	case m.verb < hello || m.verb > excuse || len(m.body) > maxBody,
		m.verb == hello && (m.rank >= m.size || m.size > wireRanks || len(m.body) > MaxInfo),
		m.verb == failure && (m.kind < Lost || m.kind > Mismatch):
		return message{}, errGarbage
	}
	return m, nil
}
