// Package engine runs collectives. Each is an [op.Call], and [Comm.Do] is the one way in.
//
// A call is checked, which restates it as an [op.Flow]: what this rank gives, and what it
// takes from whom. Then come the opening step, in which the ranks compare their calls
// and offer their data, and one of four paths for the data:
//
//	inline     in the opening step's own slots         this file
//	one piece  through shared memory, all at once      onepiece.go
//	staged     through shared memory, chunk by chunk   staged.go
//	direct     between the ranks' own buffers          direct.go
//
// The last three follow a recipe, which the ranks choose by timing some calls (choice.go). The
// last two list their work in batches (batch.go), which threads can share (crew.go).
//
// To follow a small call, read do, inline and deliver in this file. It also uses op's
// check.go, and group's step.go to post a step and wait for it. Every other call goes from
// do to opening.go, which picks its path.
package engine

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/cpu"
	"github.com/huddle/huddle/internal/machine/kernel"
	"github.com/huddle/huddle/internal/machine/region"
	"github.com/huddle/huddle/internal/op"
)

// A run is the collective in progress. A member reuses one, so that a call allocates
// nothing.
type run struct {
	task
	path     path
	edges    atomic.Uint32 // counts the starts and ends of collectives, so is odd during one
	offered  layout.Offer  // as posted. A peer's read of the slot may take its cache line away.
	returned bool          // do has reached its end, as opposed to unwinding in a panic

	payloads [2][][]byte // of each member's slot, by parity
	staging  staging
	loans    loans
	stream   stream
	choice   choice
	span     span
	aliases  aliases
}

func (e *run) init(g *group.Group) {
	e.g, e.flow, e.staging = g, op.NewFlow(g.Rank, g.Size), newStaging(g)
	e.batch, e.stream = newBatch(&e.flow), stream{task: &e.task, staging: &e.staging}
	e.choice.init(&g.Plan, &e.flow)
	for parity, slots := range g.Slots {
		for _, slot := range slots {
			e.payloads[parity] = append(e.payloads[parity], slot.Payload)
		}
	}
}

// Do runs call as this rank's next collective.
func (c *Comm) Do(ctx context.Context, call *op.Call) error { return c.do(ctx, call, nil) }

// do is Do. Split and AllocShared pass then, for their steps after the opening one.
func (c *Comm) do(ctx context.Context, call *op.Call, then func() error) (err error) {
	g, e := c.g, &c.run
	if !c.queue.TryTake() {
		defer region.HoldAll().Release()
		if err := c.awaitTurn(ctx, call.Kind.String()); err != nil {
			return err
		}
	}
	defer c.queue.Release()
	failpoint.Hit(ctx, failpoint.BeforeOpening)
	// After a failure an earlier call may still be unwinding, so this comes before any
	// use of e.
	if err := g.Check(ctx); err != nil {
		return c.report(call.Kind.String(), 0, err)
	}

	cpu.Claim(g.NextSlot().Line()) // It is on its way while the call is checked.
	e.begin()
	defer e.end()
	invalid := e.flow.Check(call) // Peers must hear of a bad argument, so the call goes on.
	if e.traced() {
		e.beginSpan(ctx, call)
	}
	if invalid == nil && max(e.flow.Reach, e.flow.Widest) <= g.Plan.Inline {
		err = e.inline(ctx, call)
	} else {
		err = e.open(ctx, call, invalid)
	}
	if then != nil && err == nil {
		err = then()
	}
	if e.span.open {
		e.endSpan(err)
	}
	if e.returned = true; err != nil {
		return c.report(call.Kind.String(), int64(g.Me.Trace.Begun), err)
	}
	e.counters.Bytes, e.counters.Sleeps = int64(max(e.flow.Dst.Len(), e.flow.Src.Len())), g.Sleeps
	e.counters.Waited = g.Waited
	g.Me.Meter.Bytes += uint64(e.counters.Bytes)
	c.stats.record(e.path, &e.counters)
	return nil
}

func (e *run) begin() {
	cpu.StoreRelease(&e.edges, e.edges.Load()+1)
	e.g.Me.Trace.Begun++
	e.returned, e.g.Sleeps, e.g.Waited = false, 0, 0
	e.counters = Counters{}
	e.counters.Calls, e.counters.Steps = 1, 1
}

// inline is the path of a small call. Each rank posts all its data behind the header
// that describes its call, so one exchange of cache lines carries both.
//
//	        rank 0's slot       rank 1's slot
//	post    | call | src0 |     | call | src1 |
//	wait    each rank compares the calls, and then takes or reduces all that it needs
func (e *run) inline(ctx context.Context, call *op.Call) error {
	g, f := e.g, &e.flow
	slot, offer := g.NextSlot(), layout.OfferInline
	// Peers may be spinning on the header's cache line, so its stores come last and together.
	switch src := f.Src.Flat(); {
	case f.Gives == 0:
		offer = layout.OfferNothing
	case src == nil:
		f.Src.Read(slot.Payload[:f.Gives], 0)
	case len(src) > layout.HeadRoom:
		copy(slot.Payload[layout.HeadRoom:], src[layout.HeadRoom:])
		*(*[layout.HeadRoom]byte)(slot.Payload) = [layout.HeadRoom]byte(src)
	default:
		copy(slot.Payload, src)
	}
	if err := e.exchange(ctx, call, slot, offer); err != nil {
		return err
	}

	e.hintInline()
	slots, offers := g.Posted(), e.offered
	alike := !f.Uneven // Anything but equal calls, all inline, is left to settle.
	for r := range slots {
		if h := slots[r].Header; r != f.Rank {
			alike, offers = alike && h.Call == f.Call && h.Offer&layout.OfferInline != 0, offers|h.Offer
		}
	}
	if !alike {
		return e.settle(ctx, call, offer, nil)
	}
	failpoint.Hit(ctx, failpoint.AfterOpening)
	if offers&layout.OfferExposed != 0 { // Ranks may have passed the same memory.
		if done, err := e.settleAliases(ctx, call); done {
			return err
		}
	}
	e.path = inline
	return e.deliver(ctx, call.Combine, e.payloads[g.Parity()], true)
}

// hintInline sets cache lines moving while the calls are compared: the peers' payloads, and
// this rank's other slot, which the peers have done with and the next call will write.
func (e *run) hintInline() {
	g, f := e.g, &e.flow
	next := g.NextSlot()
	cpu.Claim(next.Line())
	if f.Reach <= layout.HeadRoom {
		return
	}
	cpu.Claim(next.Payload[layout.HeadRoom:max(f.Gives, layout.HeadRoom)])
	for r := f.First; r < f.End && (!f.Dealt || f.Size == 2); r++ {
		if r != f.Rank {
			cpu.Prefetch(g.Posted()[r].Payload[layout.HeadRoom:f.Reach])
		}
	}
}

// exchange takes the opening step: it posts this rank's call and offer, and waits for
// the others'.
func (e *run) exchange(ctx context.Context, call *op.Call, slot *layout.Slot, offer layout.Offer) error {
	g, f := e.g, &e.flow
	if f.Kind == layout.AllToAllV && offer != layout.OfferInvalid {
		e.postCounts(call, slot.Table)
	}
	if g.Job.Exposed() && offer != layout.OfferInvalid {
		offer |= e.expose(slot.Footprint)
	}
	e.offered = offer
	slot.Fill(offer|e.choice.timing, &f.Call)
	g.Post()
	g.Me.Trace.Record(f.Call)
	if f.Reach <= layout.HeadRoom && f.Size > 1 {
		cpu.Pause() // A look just before a peer's store takes away the line that it has claimed.
	}
	return g.Await(ctx)
}

// deliver fills Dst from boxes, which has by rank what each peer has posted or staged. If
// whole is set, a box holds all the peer's Src, and otherwise only this rank's part of it.
func (e *run) deliver(ctx context.Context, with op.Combiner, boxes [][]byte, whole bool) error {
	f := &e.flow
	if f.Kind.Reduces() {
		return e.deliverReduced(ctx, with, boxes, whole)
	}
	for r := f.First; r < f.End; r++ {
		from, to, n := f.Route(r)
		if r == f.Rank {
			e.keep(from, to, n)
			continue
		}
		if !whole {
			from = 0
		}
		switch box := boxes[r]; {
		case n == 0:
		case from < 0 || n > len(box)-from:
			return e.tooShort()
		case f.Listed:
			f.Dst.Write(box[from:][:n], to)
		default:
			copy(f.Dst.Flat()[to:], box[from:][:n])
		}
	}
	return nil
}

// deliverReduced is deliver for a reduction. The usual one is a single kernel call.
func (e *run) deliverReduced(ctx context.Context, with op.Combiner, boxes [][]byte, whole bool) error {
	f := &e.flow
	from, _, n := f.Route(f.Rank)
	skip := 0
	if whole {
		skip = from
	}
	switch {
	case n == 0:
		return nil
	case f.Listed || f.Custom || f.Scaled:
		return e.reduceBoxes(ctx, with, boxes, skip, from)
	}
	srcs, dsts := e.batch.srcs[:f.End], e.batch.dsts[:1]
	for r := range srcs {
		if r != f.Rank {
			srcs[r] = buffer.Pointer(boxes[r][skip:])
		}
	}
	srcs[f.Rank], dsts[0] = buffer.Pointer(f.Src.Flat()[from:]), buffer.Pointer(f.Dst.Flat())
	e.counters.KernelCalls = int64(kernel.Reduce(f.Type.Number, f.Operator(), dsts, srcs, n>>f.Type.Shift))
	srcs[f.Rank], dsts[0] = nil, nil
	return nil
}

// reduceBoxes is deliverReduced for any buffers and operator. It reduces what is at skip in
// the peers' boxes, and at from in Src, into Dst.
func (e *run) reduceBoxes(ctx context.Context, with op.Combiner, boxes [][]byte, skip, from int) error {
	f, b := &e.flow, &e.batch
	for r, box := range boxes[:f.End] {
		if r == f.Rank {
			b.ins = append(b.ins, f.Src.From(from))
		} else {
			b.ins = append(b.ins, buffer.Of(box[skip:]))
		}
	}
	b.outs, b.reduces = append(b.outs, f.Dst), f.Src.Len()
	if f.Dealt {
		_, b.reduces = f.Part(f.Rank)
	}
	return e.perform(ctx, with, tune.Recipe{})
}

// keep copies what this rank gives itself, unless it is in place.
func (e *run) keep(from, to, n int) {
	f := &e.flow
	if f.Listed {
		buffer.Copy(f.Dst.From(to), f.Src.From(from), n, plainCopy)
	} else if dst, src := f.Dst.Flat()[to:][:n], f.Src.Flat()[from:][:n]; !buffer.Same(dst, src) {
		copy(dst, src)
	}
}

func plainCopy(dst, src []byte) { copy(dst, src) }

// end takes the caller's buffers back from the peers, and lets go of them.
func (e *run) end() {
	if !e.returned {
		panicked := errors.New("its call panicked")
		_ = e.g.Abort(panicked) // The panic goes on.
		e.endSpan(panicked)
		e.batch.drop()
	}
	e.crew.dismiss()
	if e.loans.lent {
		e.reclaim()
	}
	e.g.Me.Trace.Ended++
	e.flow.Release()
	cpu.StoreRelease(&e.edges, e.edges.Load()+1)
}
