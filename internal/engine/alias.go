package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/region"
	"github.com/huddle/huddle/internal/op"
)

// Ranks can pass the same memory to one call: any slice if they share a process, and otherwise
// a window or one of package shm's mappings. If one rank's call writes it, the others' results
// would depend on timing. So each rank that has such memory posts a footprint with the opening
// step, in the terms of Job.Place. All read the same footprints and have the same memo, so all
// take the same way through these checks:
//
//  1. These very buffers have passed before.         nothing more
//  2. A few ranks' plain slices are all apart.       nothing more
//  3. Otherwise the ranks compare piece by piece.    two steps or more
//
// The last finds the buffers apart, or clashing, which fails the call, or shared. They are
// shared if they overlap only where they hold the same bytes of the same result, as when all
// ranks pass one slice to a Broadcast. No write then changes what another rank reads.
type aliases struct {
	apart op.Memo
	own   []piece // in order of Lo
}

// A piece is contiguous bytes of this rank's buffers.
type piece struct {
	layout.Piece
	highest uint64 // the highest Hi in aliases.own, up to this piece
	view    uint64 // Lo less the address, which differs between two mappings of the same bytes

	// In one process's own memory, two writes race even if they agree. Goroutine ranks skip
	// the bytes that are in place already, so they may share a dst that holds no others.
	missing uint64 // the bytes that this rank would copy into such memory
	rival   uint64 // 0, or 1 more than a peer whose dst overlaps
}

// fewRanks is the most for which looking at every pair is quicker than two steps.
const fewRanks = 32

// expose fills in this rank's footprint, and returns OfferExposed if peers must look at it.
func (e *run) expose(to *layout.Footprint) layout.Offer {
	f, j := &e.flow, e.g.Job
	// Buffers are usually reused, and then the peers have this line in their caches.
	if key := op.Mix(op.Mix(f.Dst.Hash(), region.Version()*layout.MaxRanks+uint64(f.Rank)), f.Src.Hash()); to.Key != key {
		dst, src := f.Dst.Flat(), f.Src.Flat()
		to.Key, to.Listed, to.Dst, to.Src = key, 0, j.Place(dst), j.Place(src)
		if f.Listed || to.Dst.Overlaps(to.Src) && !buffer.Overlap(dst, src) {
			to.Listed = 1
		}
	}
	if to.Dst.Hi|to.Src.Hi|to.Listed == 0 {
		return 0
	}
	return layout.OfferExposed
}

// settleAliases follows an opening step in which the calls agree and a peer is exposed. If the
// buffers are not apart, it finishes the call one way or the other, and sets done.
func (e *run) settleAliases(ctx context.Context, call *op.Call) (done bool, err error) {
	g, slots := e.g, e.g.Posted()
	key, exposed := uint64(0), 0
	for r := range slots {
		if slots[r].Offer&layout.OfferExposed != 0 {
			key, exposed = key+slots[r].Footprint.Key, exposed+1
		}
	}
	if e.aliases.apart.Has(key) {
		return false, nil
	}
	if exposed > fewRanks || !plainlyApart(slots) {
		clash, shares, err := e.comparePieces(ctx)
		switch {
		case err != nil:
			return true, err
		case clash:
			return true, e.refuseAliases(ctx, call)
		case shares:
			// No rank may return while a peer still writes. The direct path sees to that.
			if err = e.offerAgain(ctx, call); err == nil && !g.Job.InProcess() {
				err = e.step(ctx)
			}
			return true, err
		}
	}
	e.aliases.apart.Add(key)
	return false, nil
}

// plainlyApart reports whether the footprints show that no dst overlaps another buffer.
func plainlyApart(slots []layout.Slot) bool {
	for r := range slots {
		if slots[r].Offer&layout.OfferExposed == 0 {
			continue
		}
		a := slots[r].Footprint
		for peer := range slots[:r+1] {
			b := slots[peer].Footprint
			overlap := peer != r && (a.Dst.Overlaps(b.Dst) || a.Dst.Overlaps(b.Src) || a.Src.Overlaps(b.Dst))
			if a.Listed != 0 || overlap && slots[peer].Offer&layout.OfferExposed != 0 {
				return false
			}
		}
	}
	return true
}

// comparePieces has every rank show the others all its pieces, a slot's worth at a step, along
// with what it has found so far. It returns what any has found. It takes an even number of
// steps and touches only footprints, so that the opening step's slots are then as they were.
func (e *run) comparePieces(ctx context.Context) (clash, shares bool, err error) {
	g, a := e.g, &e.aliases
	e.listPieces()
	var found layout.Footprint
	for i := range a.own {
		a.compare(&a.own[i].Piece, g.Rank, &a.own[i], &found)
	}
	for left, steps := a.own, 1; ; steps++ {
		to := g.NextSlot().Footprint
		n := min(len(to.Pieces), len(left))
		for i := range n {
			to.Pieces[i] = left[i].Piece
		}
		to.Clash, to.Shares, to.Count, left = found.Clash, found.Shares, uint64(n), left[n:]
		for i := 0; n == 0 && to.Clash == 0 && i < len(a.own); i++ {
			to.Clash = a.own[i].rival * min(a.own[i].missing, 1) // A later step may fill what is missing.
		}
		if err := e.step(ctx); err != nil {
			return false, false, err
		}
		last := steps%2 == 0
		clash, shares = false, false
		for r, slot := range g.Posted() {
			from := slot.Footprint
			last, clash, shares = last && from.Count == 0, clash || from.Clash != 0, shares || from.Shares != 0
			for i := 0; r != g.Rank && i < len(from.Pieces) && uint64(i) < from.Count; i++ {
				a.compare(&from.Pieces[i], r, nil, &found)
			}
		}
		if last {
			return clash, shares, nil
		}
	}
}

// compare notes in found how a piece of that rank's overlaps this rank's. If it is one of this
// rank's own, self is that piece.
func (a *aliases) compare(s *layout.Piece, rank int, self *piece, found *layout.Footprint) {
	i := sort.Search(len(a.own), func(i int) bool { return a.own[i].highest > s.Lo })
	for ; i < len(a.own) && a.own[i].Lo < s.Hi && found.Clash == 0; i++ {
		own := &a.own[i]
		if own.Written|s.Written == 0 || !own.Overlaps(s.Extent) {
			continue
		}
		same := own.Result&s.Result != 0 && own.Origin == s.Origin
		if same && s.Written == 0 {
			own.missing -= min(own.missing, min(own.Hi, s.Hi)-max(own.Lo, s.Lo))
		}
		switch {
		case self != nil && self.view == own.view: // Flow.Check has passed these.
		case self != nil || !same:
			found.Clash = uint64(rank) + 1
		case s.Written != 0:
			found.Shares, own.rival = 1, uint64(rank)+1
		default:
			found.Shares = 1
		}
	}
}

// listPieces sets own.
func (e *run) listPieces() {
	f, a, j := &e.flow, &e.aliases, e.g.Job
	// add takes a buffer that starts at that offset in the result, if result is 1.
	add := func(b buffer.Buffer, at int, result, written uint32) {
		for done := 0; done < b.Len(); {
			run := b.Next(done)
			x := j.Place(run)
			p := piece{Piece: layout.Piece{Extent: x, Origin: x.Lo - uint64(at+done), Result: result, Written: written}, view: x.Lo - uint64(buffer.Address(run))}
			if _, shared := region.Place(run); !shared && !j.InProcess() {
				p.Result = 0 // The staged path writes every byte.
			} else if !shared && written != 0 && !f.Kind.Reduces() { // In a reduction each byte has one writer.
				p.missing = uint64(len(run))
			}
			if x.Hi != 0 {
				a.own = append(a.own, p)
			}
			done += len(run)
		}
	}
	var dstAt, srcAt int
	var dstResult, srcResult uint32
	switch k := f.Kind; {
	case k == layout.AllReduce:
		dstResult = 1
	case k.Reduces() || k == layout.AllToAll || k == layout.AllToAllV: // The ranks' results differ.
	case k.Scatters():
		dstAt, dstResult, srcResult = f.Parts[f.Rank], 1, 1
	case k == layout.Gather && int(f.Root) != f.Rank: // LearnWhole has set these bounds.
		srcAt, srcResult = f.Parts[f.Rank], 1
	case k.Gathers():
		srcAt, dstResult, srcResult = f.Places[f.Rank], 1, 1
	default:
		dstResult, srcResult = 1, 1
	}
	a.own = a.own[:0]
	if f.InPlace {
		add(f.Dst, 0, 0, 1)
	} else {
		add(f.Dst, dstAt, dstResult, 1)
		add(f.Src, srcAt, srcResult, 0)
	}
	slices.SortFunc(a.own, func(x, y piece) int { return cmp.Compare(x.Lo, y.Lo) })
	var highest uint64
	for i := range a.own {
		highest = max(highest, a.own[i].Hi)
		a.own[i].highest = highest
	}
}

// refuseAliases opens the call again, with a bad argument on each rank that found a clash.
func (e *run) refuseAliases(ctx context.Context, call *op.Call) error {
	g := e.g
	var invalid error
	slot := g.NextSlot()
	slot.Offer, slot.Call = 0, e.flow.Call
	if clash := g.Posted()[g.Rank].Footprint.Clash; clash != 0 {
		slot.Offer = layout.OfferInvalid
		invalid = fmt.Errorf("a buffer overlaps one of rank %d's, and the call writes there; give each rank its own", clash-1)
		if int(clash-1) == g.Rank {
			invalid = errors.New("two buffers are different mappings of the same memory, and the call writes there")
		}
	}
	if err := e.step(ctx); err != nil {
		return err
	}
	return e.refuse(ctx, call, invalid)
}
