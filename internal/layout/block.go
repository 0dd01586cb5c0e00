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
	JobSize      = int(unsafe.Sizeof(Job{}))
	GroupSize    = int(unsafe.Sizeof(Group{}))
	MemberSize   = int(unsafe.Sizeof(Member{}))
	HeaderSize   = int(unsafe.Sizeof(Header{}))
	RefSize      = int(unsafe.Sizeof(Ref{}))
	LinkSize     = int(unsafe.Sizeof(Link{}))
	EnvelopeSize = int(unsafe.Sizeof(Envelope{}))
)

const (
	// Banks is how many staging banks each member has. Steps use them in turn.
	Banks = 4
	// MinPayload is the least that a slot holds after its header.
	MinPayload = 1024 - HeaderSize
	// TableExtra is how many words a table has besides one for each member.
	TableExtra = 2
)

// At returns the T at the start of mem.
func At[T Job | Group | Member | Header | Refs | Link | Envelope](mem []byte) *T {
	return (*T)(unsafe.Pointer(unsafe.SliceData(mem[:unsafe.Sizeof(*new(T))])))
}

func sliceAt[T any](mem []byte, n int) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(mem[:uintptr(n)*unsafe.Sizeof(*new(T))]))), n)
}

// A Shape gives the sizes, in bytes, that vary from group to group.
type Shape struct {
	Size    int // members
	Payload int // room in a slot, at least MinPayload
	Lane    int // room in a bank for each member, a multiple of 64; 0 for no banks
}

// A block is, in order: the Group; the Members; the table of links; each
// member's two slots; and each member's banks. A slot is a Header, a payload
// and a table of words.

func (s Shape) tableOff() int { return roundUp(HeaderSize+s.Payload, spacing) }
func (s Shape) slotSize() int { return s.tableOff() + roundUp(8*(s.Size+TableExtra), spacing) }
func (s Shape) linksOff() int { return s.MemberOff(s.Size) }

// MemberOff returns the offset of a Member within the block.
func (s Shape) MemberOff(member int) int { return GroupSize + member*MemberSize }

// SlotOff returns the offset of a member's slot 0 or 1 within the block.
func (s Shape) SlotOff(member, parity int) int {
	return s.linksOff() + roundUp(8*s.Size*s.Size, spacing) + (2*member+parity)*s.slotSize()
}

// Bank returns the size of one bank.
func (s Shape) Bank() int { return s.Size * s.Lane }

func (s Shape) banksOff() int { return roundUp(s.SlotOff(s.Size, 0), 4096) }

// Len returns the size of the block.
func (s Shape) Len() int { return s.banksOff() + s.Size*Banks*s.Bank() }

func roundUp(n, to int) int { return (n + to - 1) / to * to }

// A Block is a typed view of one group's memory.
type Block struct {
	Shape
	Group   *Group
	Members []Member
	Slots   [2][]Slot // by parity, then by member

	links []atomic.Int64
	banks []byte
}

// A Slot is where a member posts one step.
type Slot struct {
	*Header
	Payload []byte
	Table   []uint64
}

// View returns the block in mem, which is s.Len() bytes long.
func View(mem []byte, s Shape) Block {
	b := Block{
		Shape:   s,
		Group:   At[Group](mem),
		Members: sliceAt[Member](mem[s.MemberOff(0):], s.Size),
		links:   sliceAt[atomic.Int64](mem[s.linksOff():], s.Size*s.Size),
		banks:   mem[s.banksOff():s.Len()],
	}
	for parity := range b.Slots {
		b.Slots[parity] = make([]Slot, s.Size)
		for member := range s.Size {
			slot := mem[s.SlotOff(member, parity):]
			b.Slots[parity][member] = Slot{
				Header:  At[Header](slot),
				Payload: slot[HeaderSize:][:s.Payload:s.Payload],
				Table:   sliceAt[uint64](slot[s.tableOff():], s.Size+TableExtra),
			}
		}
	}
	return b
}

// LinksTo returns the offsets of the links to a member, by sender. They are 0
// until made.
func (b *Block) LinksTo(member int) []atomic.Int64 { return b.links[member*b.Size:][:b.Size] }

// BankOf returns one of a member's banks.
func (b *Block) BankOf(member, bank int) []byte {
	n := b.Bank()
	return b.banks[(member*Banks+bank)*n:][:n:n]
}

// RefsIn returns the counts at the start of a bank, and all the room after them.
func RefsIn(bank []byte) (*Refs, []Ref) {
	return At[Refs](bank), sliceAt[Ref](bank, len(bank)/RefSize)[1:]
}
