package engine

import (
	"math/bits"
	"slices"
	"time"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/stopwatch"
	"github.com/huddle/huddle/internal/op"
)

// A choice picks each call's recipe, and learns from the times of some calls which is fastest.
//
// A rank needs the recipe before the opening step, to stage its first chunk, and its peers must
// pick the same. So every rank has its own copy of the same contests, and changes it only after an
// opening step in which the calls agree, and only by what all read there. A call that is refused
// changes nothing. A timed call's times ride in the offer of later opening steps, until the next
// call with a recipe has read them.
//
// A call's cost runs from when the last rank began until the last one ended, so a late peer adds
// nothing. The opening step ends at about the same moment on all ranks, so that is the shortest
// time before it plus the longest after.
//
//	rank 0    |-- stage --|------ wait ------|---- the rest ----|
//	rank 1                    |-- stage --|--|-- the rest --|
//	cost                      |---------------------------------|
type choice struct {
	plan     *tune.Plan
	flow     *op.Flow
	contests map[class]*contest
	// guesses has the size of the last call of each kind and way in which ranks differ by
	// design. They must pick before they know that of the call in hand.
	guesses [layout.AllToAllV + 1][tune.Ways]uint8

	// The call in progress.
	contest       *contest
	recipe        tune.Recipe
	timed         bool
	began, opened time.Duration
	sum           byte // keeps regain's loads

	// The last timed call, until it has been reported.
	owed   *contest
	bytes  int
	timing layout.Offer
}

// A class is calls that are alike enough for one recipe. Ranks that agree on a call and take one
// path agree on its class.
type class struct {
	kind   layout.Kind
	way    tune.Way
	size   uint8 // bits in the most that one rank takes from another
	scaled bool
	format layout.Format // of a reduction
	op     uint8
}

// A contest is the recipes of one class, and what is known of them.
type contest struct {
	class
	recipes []tune.Recipe
	mixed   bool // some are direct and some staged
	tune.Chooser
}

// firstGuess is the size of a call of 1 MiB.
const firstGuess = 21

func (c *choice) init(plan *tune.Plan, f *op.Flow) {
	*c = choice{plan: plan, flow: f, contests: map[class]*contest{}}
	for kind := range c.guesses {
		for way := range c.guesses[kind] {
			c.guesses[kind][way] = firstGuess
		}
	}
}

func (c *choice) size() uint8 { return uint8(bits.Len(uint(c.flow.Widest))) }

// enter finds the contest of the call in progress.
func (c *choice) enter(way tune.Way) {
	f := c.flow
	k := class{kind: f.Kind, way: way, size: c.size()}
	if f.Uneven {
		k.size = c.guesses[f.Kind][way]
	}
	if f.Kind.Reduces() {
		k.scaled, k.format, k.op = f.Scaled, f.Format, uint8(f.Op)
	}
	if c.contest != nil && c.contest.class == k {
		return
	}
	if c.contest = c.contests[k]; c.contest == nil {
		bytes := 1 << k.size >> 1
		recipes := c.plan.Recipes(f.Kind, way, bytes)
		mixed := slices.ContainsFunc(recipes, func(r tune.Recipe) bool { return r.Direct != recipes[0].Direct })
		c.contest = &contest{k, recipes, mixed, tune.NewChooser(len(recipes), bytes)}
		c.contests[k] = c.contest
	}
}

// pick returns the recipe of the call in progress, if it goes that way.
func (c *choice) pick(way tune.Way) tune.Recipe {
	c.enter(way)
	var next int
	next, c.timed = c.contest.Next()
	c.recipe = c.contest.recipes[next]
	return c.recipe
}

// champion is pick for a call that takes no part in the contest.
func (c *choice) champion(way tune.Way) tune.Recipe {
	c.enter(way)
	return c.contest.recipes[c.contest.Champion()]
}

// begin notes when this rank began a call that may be timed.
func (c *choice) begin() { c.began = stopwatch.Now() }

// confirm follows an opening step after which all ranks go the way that was picked. slots are
// that step's. finish must follow.
func (c *choice) confirm(slots []layout.Slot) {
	if f, k := c.flow, c.contest; f.Uneven && k.size != c.size() {
		c.guesses[f.Kind][k.way], c.timed = c.size(), false
	} else {
		k.Advance()
	}
	if c.timed {
		c.opened = stopwatch.Now()
	}
	if c.owed == nil {
		return
	}
	shortest, longest := c.timing.Times()
	for r := range slots {
		if r != c.flow.Rank {
			before, after := slots[r].Offer.Times()
			shortest, longest = min(shortest, before), max(longest, after)
		}
	}
	c.owed.Report(int64(shortest+longest) << 18 / int64(max(c.bytes, 1<<10)))
	c.owed = nil
}

// finish ends the timing of a call.
func (c *choice) finish() {
	if !c.timed {
		return
	}
	after := stopwatch.Now() - c.opened
	if c.contest.mixed {
		after += c.regain()
	}
	c.owed, c.bytes, c.timing = c.contest, c.flow.Widest, layout.OfferTimes(c.opened-c.began, after)
}

// regain estimates, from a sample, how long the caller will wait for the cache lines of Src when it
// next uses them. The direct path leaves them with the peers, which no timing of the call would show.
func (c *choice) regain() time.Duration {
	const samples, each = 8, 2 << 10
	src, start := c.flow.Src.Flat(), stopwatch.Now()
	if len(src) < samples*each {
		return 0
	}
	var sum byte
	for i := range samples {
		for sample, at := src[len(src)/samples*i:], 0; at < each; at += 64 {
			sum += sample[at]
		}
	}
	c.sum = sum
	return (stopwatch.Now() - start) * time.Duration(len(src)/(samples*each))
}

// Recipe returns the recipe that has been fastest for calls like the last collective, if that had one.
// It must not be called beside a collective.
func (c *Comm) Recipe() (r tune.Recipe, ok bool) {
	k := c.choice.contest
	if k == nil || c.path != staged && c.path != direct {
		return r, false
	}
	return k.recipes[k.Champion()], true
}

// Contend makes later collectives choose among those recipes, starting afresh. It is for tests.
// All ranks must call it between the same two collectives.
func (c *Comm) Contend(recipes ...tune.Recipe) {
	c.g.Plan.Contenders = recipes
	c.choice.init(&c.g.Plan, &c.flow)
}
