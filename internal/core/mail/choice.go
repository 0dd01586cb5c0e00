package mail

import (
	"bytes"
	"math/bits"
	"slices"
	"time"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/stopwatch"
)

// A menu picks the recipes of messages, and learns from the times of some which is fastest.
// The sender picks, and each envelope tells the receiver.
//
// A message's cost is the sender's time until its first data is out, plus the receiver's from then
// on, which comes back in Link.Took. Neither includes a wait for the other to begin.
//
//	sender      |-- first chunk --|-- the others --|
//	receiver                           |------- all chunks -------|
//	cost        |-----------------|  + |--------------------------|
//
// Two ranks that send to each other gain from trays only if both use them, which neither would
// find out alone. So the higher rank follows the lower one's last message of that size.
type menu struct {
	recipes  []tune.Recipe // by the numbers in envelopes
	contests map[class]*contest
	favorite uint8 // for messages like the last that had a recipe
}

// A class is messages that are alike enough for one recipe.
type class struct {
	peer   int32
	size   int16 // bits in the length
	way    tune.Way
	mutual bool // it can go in trays that the peer's messages have come in
}

// A contest is the recipes of one class, and what is known of them.
type contest struct {
	numbers []uint8
	tune.Chooser
	// What a ring's reader does to a line shows only when the writer comes round to it again. So
	// of messages that go one way, the Chooser hears of one in each period of so many bytes.
	period, passed int
}

// A timing is that of one message. A link has one at a time.
type timing struct {
	owed         *contest // nil once it has been reported
	bytes        int
	began, first time.Duration // first is 0 until the first data is out
}

// ResetRecipes takes up the recipes of the group's plan, and forgets all times.
func (b *Box) ResetRecipes() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.menu = menu{recipes: b.g.Plan.MailRecipes(), contests: map[class]*contest{}}
}

// Recipe returns the recipe that has been fastest for messages like the last one that this rank
// sent with a recipe.
func (b *Box) Recipe() (r tune.Recipe, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.recipes[b.favorite], b.favorite != 0
}

// recipe returns that of a record. Any is right for any data, so a damaged number does no harm.
func (b *Box) recipe(e *layout.Envelope) *tune.Recipe {
	return &b.recipes[min(int(e.Recipe), len(b.recipes)-1)]
}

// choose writes in e how a message is to go that way. Nothing but a failure may then keep it from going.
func (b *Box) choose(l *outLink, r *Request, way tune.Way, e *layout.Envelope) {
	if l.owed != nil && l.shared.Took.Load() != 0 {
		l.owed.Report((int64(l.first) + min(l.shared.Took.Swap(0), int64(time.Hour))) << 18 / int64(l.bytes))
		l.owed = nil
	}
	in, size := b.linkFrom(l.peer), bits.Len(uint(len(r.Data)))
	led := in.led[size]
	in.led[size] = 0
	c := class{int32(l.peer), int16(size), way, r.mutual || led != 0 && (way == tune.OnePiece || in.wanted > 0)}
	k := b.contests[c]
	if k == nil {
		k = &contest{numbers: b.g.Plan.MailCandidates(way, 1<<(size-1), c.mutual)}
		if !c.mutual {
			k.period = b.plan.Rings[1] / 2
		}
		k.Chooser = tune.NewChooser(len(k.numbers), max(1<<(size-1), k.period))
		b.contests[c] = k
	}
	k.passed += len(r.Data)
	next, timed := k.Next()
	e.Recipe, b.favorite = k.numbers[next], k.numbers[k.Champion()]
	switch {
	case c.mutual && l.peer < b.g.Rank && slices.Contains(k.numbers, led):
		e.Recipe, b.favorite = led, led
	case k.passed < k.period || timed && l.owed != nil:
	case timed:
		e.Timed, l.timing = layout.TimeCopies, timing{owed: k, bytes: len(r.Data), began: stopwatch.Now()}
		if way == tune.Lendable {
			e.Timed = layout.TimeReading
		}
		fallthrough
	default:
		k.Advance()
		k.passed = 0
	}
	if way == tune.Lendable && b.recipe(e).Direct {
		e.Kind = layout.Written
	}
}

// reportTime ends the receiver's part of a timing, when dst has the whole message. A loan leaves
// dst in the sender's cache, so where one is a choice the cost includes reading dst, as judged
// from a sample.
func (l *inLink) reportTime(e *layout.Envelope, dst []byte) {
	const fraction = 64
	end := stopwatch.Now()
	if e.Timed == layout.TimeReading {
		_ = bytes.Count(dst[len(dst)/2:][:len(dst)/fraction], []byte{0})
		end += (stopwatch.Now() - end) * fraction
	}
	l.shared.Took.Store(int64(max(end-l.began, 1)))
	l.began = 0
}
