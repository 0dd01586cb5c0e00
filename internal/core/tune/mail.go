package tune

import (
	"cmp"
	"slices"

	"github.com/huddle/huddle/internal/machine/cpu"
)

// MinMail is the shortest message that has a recipe.
const MinMail = 8 << 10

// Mail is the sizes, in bytes, for one group's messages.
type Mail struct {
	// Rings is the capacities that a link grows through. The first is for the many pairs
	// of ranks that say little, the next holds a few of the longest records, and the last
	// is as large as the credit.
	Rings []int
	// Up to Eager a message need not wait for its receive, and longer ones move that much
	// at a time, so that the two ranks' copies overlap. In a SendRecv both ranks have work
	// anyway, and Swap takes its place.
	Eager, Swap int
	Credit      int // of eager messages that one sender may have unreceived
	Stride      int // written to a receiver's buffer at a time
}

// ForMail returns the sizes for a group of size members.
func ForMail(size int) Mail {
	// The rings that a rank streams through take at most 8 MiB, even if it sends to every peer.
	m := Mail{Swap: 256 << 10, Stride: 256 << 10}
	for 4*m.Swap*size > 8<<20 {
		m.Swap /= 2
	}
	m.Eager = min(m.Swap, 64<<10)
	m.Credit = 16 * m.Eager
	m.Rings = slices.Compact([]int{max(m.Eager/4, 2<<10), 4 * m.Swap, m.Credit})
	return m
}

// Tray returns the size of the tray that comes with a link's ring number i.
func (m *Mail) Tray(i int) int {
	if i == 1 {
		return m.Swap
	}
	return 0
}

// A message's chunks go in trays if its recipe's Ahead is 1, and otherwise in the ring, as many at
// once as that holds. These are the numbers of the recipes that messages choose among.
const (
	plainMail = iota // also for those that choose none
	trayWoven
	trayWovenShort
	trayCopied
	trayStreamed
	ringCopied
	ringMoved
	ringWrittenBack
	ringStreamed
	directCopied
)

// MailRecipes returns all the recipes that a group's messages may have, by number.
func (p *Plan) MailRecipes() []Recipe {
	m := ForMail(p.Shape.Size)
	short := int32(m.Eager)
	list := []Recipe{
		plainMail:       {Copy: p.copy, Ahead: maxAhead},
		trayWoven:       {Copy: p.copy, Weave: true},
		trayWovenShort:  {Copy: p.copy, Weave: true, Chunk: short},
		trayCopied:      {Copy: p.copy},
		trayStreamed:    {Copy: cpu.Stream, Chunk: short},
		ringCopied:      {Copy: p.copy, Chunk: short, Ahead: maxAhead},
		ringMoved:       {Copy: cpu.Memmove, Chunk: short, Ahead: maxAhead},
		ringWrittenBack: {Copy: p.copy, Weave: true, WriteBack: true, Chunk: short, Ahead: maxAhead},
		ringStreamed:    {Copy: cpu.Stream, Chunk: short, Ahead: maxAhead},
		directCopied:    {Copy: p.copy, Direct: true, Ahead: maxAhead},
	}
	if chosen := p.chosen(); chosen != nil {
		list = append(list[:1], chosen...)
	}
	for i := range list {
		r := &list[i]
		r.Chunk, r.Ahead, r.Threads = min(cmp.Or(max(r.Chunk, 0), maxChunk), int32(m.Swap)), max(r.Ahead, 1), 0
	}
	return list
}

// chosen returns the recipes that a test or the user has asked for, or nil.
func (p *Plan) chosen() []Recipe {
	if p.Contenders == nil && p.Pinned != nil {
		return []Recipe{*p.Pinned}
	}
	return p.Contenders
}

// MailCandidates returns the numbers of the recipes worth trying on messages of from bytes to twice
// that. The first is the one to start with. mutual says that the receiver is sending to the sender too.
func (p *Plan) MailCandidates(way Way, bytes int, mutual bool) (numbers []uint8) {
	switch {
	case p.chosen() != nil:
		for i := range p.chosen() {
			numbers = append(numbers, uint8(1+i))
		}
		return numbers
	case p.Crowd > 1 && way == Lendable: // Ranks take turns, so their times would show little.
		return []uint8{directCopied}
	case p.Crowd > 1:
		return []uint8{plainMail}
	}
	// A single copy starts behind trays, which gain nothing on data that goes one way.
	numbers, streamed, direct := []uint8{ringCopied, ringWrittenBack, ringMoved}, uint8(ringStreamed), 0
	if mutual {
		numbers, streamed, direct = []uint8{trayWoven, trayCopied, ringCopied}, trayStreamed, 1
	}
	if mutual && way != OnePiece {
		numbers = append(numbers, trayWovenShort)
	}
	if p.uncached(bytes) {
		numbers = append(numbers, streamed)
	}
	if way == Lendable {
		numbers = slices.Insert(numbers, direct, directCopied)
	}
	return numbers
}
