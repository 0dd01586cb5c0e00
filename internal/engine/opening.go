package engine

import (
	"context"

	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/layout"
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
	var offer layout.Offer
	switch f := &e.flow; {
	case invalid != nil:
		offer = layout.OfferInvalid
	case f.Gives == 0:
		offer = layout.OfferNothing
	case e.lend():
		if offer = layout.OfferDirect; f.InPlace {
			offer |= layout.OfferInPlace
		}
	case e.fitsOnePiece():
		offer = layout.OfferOnePiece
		e.offerOnePiece()
	case e.offerStaged():
		offer = layout.OfferStaged
	}
	if err := e.exchange(ctx, call, e.g.NextSlot(), offer); err != nil {
		return err
	}
	return e.settle(ctx, call, offer, invalid)
}

// settle follows the opening step. It refuses the call, or takes the path that all
// ranks have offered.
func (e *run) settle(ctx context.Context, call *op.Call, own layout.Offer, invalid error) error {
	f, slots := &e.flow, e.g.Posted()
	all, some, same := own, slots[f.Rank].Offer, true // what all ranks offer, what any does, and whether the calls are equal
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

	switch {
	case all&layout.OfferInline != 0:
		e.path = inline
		return e.deliver(ctx, call.Combine, e.payloads[e.g.Parity()], true)
	case all&layout.OfferOnePiece != 0:
		return e.runOnePiece(ctx, call.Combine)
	case all&layout.OfferDirect != 0:
		return e.runDirect(ctx, call.Combine, some&layout.OfferInPlace != 0)
	case all&layout.OfferStaged != 0:
		return e.runStaged(ctx, call.Combine)
	}
	return e.offerAgain(ctx, call)
}

// offerAgain is for when no path was offered by all, as when only some ranks have memory
// from Alloc. All make the offer that always works, in another step.
func (e *run) offerAgain(ctx context.Context, call *op.Call) error {
	if e.g.Job.InProcess() {
		e.lend()
		if err := e.step(ctx); err != nil {
			return err
		}
		return e.runDirect(ctx, call.Combine, false) // An AllToAll in place never comes here.
	}
	if !e.offerStaged() {
		return e.runHuge(ctx, call.Combine)
	}
	if err := e.step(ctx); err != nil {
		return err
	}
	return e.runStaged(ctx, call.Combine)
}

// post publishes a step after the opening one, unless the call must fail.
func (e *run) post(ctx context.Context) error {
	if err := e.g.Check(ctx); err != nil {
		return err
	}
	e.counters.Steps++
	e.g.Post()
	return nil
}

// step posts a step, and waits for every rank to do the same.
func (e *run) step(ctx context.Context) error {
	if err := e.post(ctx); err != nil {
		return err
	}
	return e.g.Await(ctx)
}
