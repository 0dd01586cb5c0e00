package group

import (
	"context"

	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/cpu"
	"github.com/huddle/huddle/internal/machine/poll"
)

// firstSpins is how many looks a step gets before its wait is timed.
const firstSpins = 32

// A collective is a series of steps, which every member posts in order. Post
// synchronizes before the return of any member's wait for that step.
//
// A member has two slots, for even and odd steps. It fills one only after waiting for the
// step before, so a peer's slot for step s is stable from our Await(s) until our Post(s+1).
// Steps that leave the slots alone may be posted further ahead.
//
// A stamp is compared by its difference, so the counter may wrap.
type stepper struct {
	step    uint32 // the last one posted
	awaited uint32 // the one being waited for
	seen    int    // members below this have posted it
	poller  poll.Poller
	Sleeps  int64
}

// Step returns the number of the step last posted.
func (g *Group) Step() uint32 { return g.step }

// Parity returns which of the slots the step last posted is in.
func (g *Group) Parity() uint32 { return g.step & 1 }

// NextSlot returns this member's slot for the step that it will post next.
func (g *Group) NextSlot() *layout.Slot { return &g.Slots[(g.step+1)&1][g.Rank] }

// Posted returns every member's slot for the step last posted.
func (g *Group) Posted() []layout.Slot { return g.Slots[g.step&1] }

// Post publishes this member's next step.
func (g *Group) Post() {
	g.step++
	g.Posted()[g.Rank].Stamp.Store(g.step)
	if g.Group.Bell.Armed() {
		g.ringIfLast()
	}
}

// ringIfLast wakes the sleepers if this member is the last to post the step. The last is sure
// to see all the others.
func (g *Group) ringIfLast() {
	g.awaited, g.seen = g.step, 0
	if g.arrived() {
		g.Group.Bell.Ring(g.Job.Scope())
	}
}

// Await waits until every member has posted the step that this one last did. Any error
// breaks the group.
func (g *Group) Await(ctx context.Context) error { return g.AwaitStep(ctx, g.step) }

// AwaitStep is Await for that step or an earlier one.
func (g *Group) AwaitStep(ctx context.Context, step uint32) error {
	failpoint.Hit(ctx, failpoint.Posted)
	slots, r := g.Slots[step&1], 0
	g.awaited = step
	for i := 0; i < firstSpins && g.poller.Crowd <= 1; i++ {
		for r < len(slots) && (r == g.Rank || int32(slots[r].Stamp.Load()-step) >= 0) {
			r++
		}
		if r == len(slots) {
			return nil
		}
		cpu.Pause()
	}
	g.seen = r
	return g.awaitTimed(ctx)
}

func (g *Group) arrived() bool {
	for ; g.seen < g.Size; g.seen++ {
		if g.seen != g.Rank && !g.HasPosted(g.seen) {
			return false
		}
	}
	return true
}

// HasPosted reports whether a member has posted the step last waited for.
func (g *Group) HasPosted(member int) bool {
	return int32(g.Slots[g.awaited&1][member].Stamp.Load()-g.awaited) >= 0
}

// Where returns the members for which f is true.
func (g *Group) Where(f func(member int) bool) []int { return where(g.Size, f) }

func where(size int, f func(member int) bool) (members []int) {
	for member := range size {
		if f(member) {
			members = append(members, member)
		}
	}
	return members
}

// Progress returns a number that changes when this member posts a step. Unlike
// the methods above, it is safe beside a collective.
func (g *Group) Progress() int {
	return int(g.Slots[0][g.Rank].Stamp.Load() + g.Slots[1][g.Rank].Stamp.Load())
}

// Behind returns the members that have not posted this member's latest step. Like
// Progress, it is safe beside a collective.
func (g *Group) Behind() []int {
	latest := func(member int) uint32 {
		return layout.Latest(g.Slots[0][member].Stamp.Load(), g.Slots[1][member].Stamp.Load())
	}
	mine := latest(g.Rank)
	return g.Where(func(member int) bool { return int32(latest(member)-mine) < 0 })
}
