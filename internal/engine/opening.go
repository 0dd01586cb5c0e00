package engine

import (
	"context"

	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/cpu"
	"github.com/huddle/huddle/internal/op"
)

// Every collective begins with one step, in which each rank posts its call and an offer:
// the way in which it has made its data available, without knowing what its peers will
// do. All ranks then read the same headers, so all reach the same verdict, before any
// dst has changed. When they have all offered the same path, which is usual, the opening
// step has already moved data.

// A path is how a call's data travels.
type path uint8

const (
	inline path = iota
	onePiece
	staged
	direct
)

// open runs a call that is too large to go inline, or has a bad argument. A rank with
// one must still take the opening step, so that the call fails everywhere.
func (e *run) open(ctx context.Context, call *op.Call, invalid error) error {
	offer := layout.OfferInvalid
	if invalid == nil {
		offer = e.offer()
	}
	if err := e.exchange(ctx, call, e.g.NextSlot(), offer); err != nil {
		return err
	}
	if offer&(layout.OfferOnePiece|layout.OfferStaged) != 0 && !e.g.Job.InProcess() && e.flow.Size > 1 {
		e.prefetchOffers(offer)
	}
	return e.settle(ctx, call, offer, invalid)
}

// prefetchOffers asks for the start of what the peers have probably staged, so that it arrives
// while the calls are compared. More would hold up the loads that come first.
func (e *run) prefetchOffers(own layout.Offer) {
	f := &e.flow
	dealt, at, n := f.Dealt, 0, min(f.Widest, 4<<10/(f.Size-1))
	if own == layout.OfferStaged {
		dealt, at, n = e.stream.dealt(), e.stream.position(0), min(n, e.stream.Chunk, 1<<10)
	}
	e.staging.swap()
	for r := f.First; r < f.End; r++ {
		if r != f.Rank {
			inbox := e.staging.inboxes(dealt)[r][at:]
			cpu.Prefetch(inbox[:min(n, len(inbox))])
		}
	}
	e.staging.swap()
}

// offer picks a recipe, and makes this rank's data available as that says.
func (e *run) offer() layout.Offer {
	f := &e.flow
	if f.Gives == 0 { // It must see its peers' offers to know which way the call goes.
		e.choice.begin()
		return layout.OfferNothing
	}
	way := e.g.Plan.Way(f.Kind, f.Widest)
	switch {
	case e.lend():
		way = tune.Lendable
	case f.Dealt && f.Widest > e.g.Plan.Shape.Lane:
		way = tune.Staged
	case way == tune.OnePiece:
		e.offerOnePiece()
		return layout.OfferOnePiece
	}
	r := e.choice.pick(way)
	if e.choice.timed {
		e.choice.begin()
	}
	switch {
	case way == tune.Staged && e.stream.open(r):
		return layout.OfferStaged
	case way == tune.Staged:
		return 0
	case !r.Direct && e.stream.open(r):
		return layout.OfferStagedAnyway
	case f.InPlace:
		return layout.OfferDirect | layout.OfferInPlace
	}
	return layout.OfferDirect
}

// settle follows the opening step. It refuses the call, or takes the path that all
// ranks have offered.
func (e *run) settle(ctx context.Context, call *op.Call, own layout.Offer, invalid error) error {
	f, slots := &e.flow, e.g.Posted()
	all, some, same := own, e.offered, true // what all ranks offer, what any does, and whether the calls are equal
	for r := range slots {
		if h := slots[r].Header; r != f.Rank {
			all, some, same = all&h.Offer, some|h.Offer, same && h.Call == f.Call
		}
	}
	if f.Uneven && some&layout.OfferInvalid == 0 {
		same = e.agreeUnevenly(same)
	}
	if !same || some&layout.OfferInvalid != 0 {
		return e.refuse(ctx, call, invalid)
	}
	failpoint.Hit(ctx, failpoint.AfterOpening)
	if f.Uneven {
		e.learnSizes()
	}
	if some&layout.OfferExposed != 0 {
		if done, err := e.settleAliases(ctx, call); done {
			return err
		}
	}

	var way tune.Way
	switch {
	case all&layout.OfferInline != 0:
		e.path = inline
		return e.deliver(ctx, call.Combine, e.payloads[e.g.Parity()], true)
	case all&layout.OfferOnePiece != 0:
		return e.runOnePiece(ctx, call.Combine)
	case all&layout.OfferDirect != 0:
		e.path, way = direct, tune.Lendable
	case all&layout.OfferStagedAnyway != 0:
		e.path, way = staged, tune.Lendable
	case all&layout.OfferStaged != 0:
		e.path, way = staged, tune.Staged
	default:
		return e.offerAgain(ctx, call)
	}
	if own == layout.OfferNothing {
		if r := e.choice.pick(way); e.path == staged {
			e.stream.open(r)
		}
	}
	return e.follow(ctx, call.Combine, some&layout.OfferInPlace != 0)
}

// follow takes the path that all ranks have offered, with the recipe that all have picked.
// inPlace says that on some rank dst is src.
func (e *run) follow(ctx context.Context, with op.Combiner, inPlace bool) (err error) {
	e.choice.confirm(e.g.Posted())
	if e.path == direct {
		err = e.runDirect(ctx, with, e.choice.recipe, inPlace)
	} else {
		err = e.stream.run(ctx, with)
	}
	e.choice.finish()
	return err
}

// offerAgain is for when no path was offered by all, as when only some ranks have memory
// from Alloc. All make the offer that always works, in another step.
func (e *run) offerAgain(ctx context.Context, call *op.Call) error {
	if e.g.Job.InProcess() {
		e.path = direct
		e.lend()
		if err := e.step(ctx); err != nil {
			return err
		}
		return e.runDirect(ctx, call.Combine, e.choice.champion(tune.Lendable), false) // An AllToAll in place never comes here.
	}
	e.path = staged
	if !e.stream.open(e.choice.champion(tune.Staged)) {
		return relay{&e.task, &e.staging}.run(ctx, call.Combine)
	}
	if err := e.step(ctx); err != nil {
		return err
	}
	return e.stream.run(ctx, call.Combine)
}
