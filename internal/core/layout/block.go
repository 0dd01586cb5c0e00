package layout

import (
	"sync/atomic"
	"unsafe"
)

// Every cast in this file takes a slice of the right length first, so it cannot
// reach outside the memory, and all the offsets are multiples of 8. The types
// hold no pointers.

// Sizes of the fixed parts.
const (
	JobSize    = int(unsafe.Sizeof(Job{}))
	GroupSize  = int(unsafe.Sizeof(Group{}))
	MemberSize = int(unsafe.Sizeof(Member{}))
	HeaderSize = int(unsafe.Sizeof(Header{}))
	RefSize    = int(unsafe.Sizeof(Ref{}))
)

const (
	// PayloadSize is how much a slot holds after its header.
	PayloadSize = 1024 - HeaderSize
	// HeadRoom is how much of that shares a cache line with the header.
	HeadRoom = 64 - HeaderSize
	// TableExtra is how many words a table has besides one for each member.
	TableExtra = 2
)

// At returns the T at the start of mem.
func At[T Job | Group | Member | Header | Footprint | Refs | Link | Envelope | Places](mem []byte) *T {
	return (*T)(unsafe.Pointer(unsafe.SliceData(mem[:unsafe.Sizeof(*new(T))])))
}

func sliceAt[T any](mem []byte, n int) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(mem[:uintptr(n)*unsafe.Sizeof(*new(T))]))), n)
}

// A Shape gives the sizes that vary from group to group. Board and Lane are bytes,
// multiples of 64, and 0 for goroutine ranks, which stage nothing.
type Shape struct{ Size, Board, Lane int }

// A block is, in order: the Group; the Members; the tables of links and of waits; each
// member's two slots; and the staging memory, which is two boards for each member and the
// lane that it starts out holding for each peer. A slot is a Header, a payload, a Footprint
// and a table.

const (
	footprintOff = HeaderSize + PayloadSize
	tableOff     = footprintOff + int(unsafe.Sizeof(Footprint{}))
)

func (s Shape) slotSize() int { return tableOff + roundUp(8*(s.Size+TableExtra), spacing) }
func (s Shape) linksOff() int { return s.MemberOff(s.Size) }

// MemberOff returns the offset of a Member within the block.
func (s Shape) MemberOff(member int) int { return GroupSize + member*MemberSize }

// SlotOff returns the offset of a member's slot 0 or 1 within the block.
func (s Shape) SlotOff(member, parity int) int {
	return s.WaitsOff(s.Size) + (2*member+parity)*s.slotSize()
}

// Staging returns the size of one member's share of the staging memory.
func (s Shape) Staging() int { return 2*s.Board + (s.Size-1)*s.Lane }

// StagingOff returns the offset of a member's share within the block.
func (s Shape) StagingOff(member int) int {
	return roundUp(s.SlotOff(s.Size, 0), 4096) + member*s.Staging()
}

// Len returns the size of the block.
func (s Shape) Len() int { return s.StagingOff(s.Size) }

func roundUp(n, to int) int { return (n + to - 1) / to * to }

// A Block is a typed view of one group's memory.
type Block struct {
	Shape
	Group   *Group
	Members []Member
	Slots   [2][]Slot // by parity, then by member

	links   []atomic.Int64
	staging []byte
}

// A Slot is where a member posts one step.
type Slot struct {
	*Header
	Payload   []byte
	Footprint *Footprint
	Table     []uint64
}

// Line returns a byte in the header's cache line.
func (s *Slot) Line() []byte { return s.Payload[:1] }

// View returns the block in mem, which is s.Len() bytes long.
func View(mem []byte, s Shape) Block {
	b := Block{
		Shape:   s,
		Group:   At[Group](mem),
		Members: sliceAt[Member](mem[s.MemberOff(0):], s.Size),
		links:   sliceAt[atomic.Int64](mem[s.linksOff():], s.Size*s.Size),
		staging: mem[s.StagingOff(0):s.Len()],
	}
	for parity := range b.Slots {
		b.Slots[parity] = make([]Slot, s.Size)
		for member := range s.Size {
			slot := mem[s.SlotOff(member, parity):]
			b.Slots[parity][member] = Slot{
				Header:    At[Header](slot),
				Payload:   slot[HeaderSize:][:PayloadSize:PayloadSize],
				Footprint: At[Footprint](slot[footprintOff:]),
				Table:     sliceAt[uint64](slot[tableOff:], s.Size+TableExtra),
			}
		}
	}
	return b
}

// LinksTo returns the offsets of the links to a member, by sender. They are 0
// until made.
func (b *Block) LinksTo(member int) []atomic.Int64 { return b.links[member*b.Size:][:b.Size] }

// BoardOf returns a member's board 0 or 1.
func (b *Block) BoardOf(member, parity int) []byte {
	return b.staging[member*b.Staging()+parity*b.Board:][:b.Board:b.Board]
}

// LaneOf returns the lane that a member starts out holding for a peer.
func (b *Block) LaneOf(member, peer int) []byte {
	if peer > member {
		peer--
	}
	return b.staging[member*b.Staging()+2*b.Board+peer*b.Lane:][:b.Lane:b.Lane]
}

// RefsIn returns the counts at the start of a board, and all the room after them.
func RefsIn(board []byte) (*Refs, []Ref) {
	return At[Refs](board), sliceAt[Ref](board, len(board)/RefSize)[1:]
}
