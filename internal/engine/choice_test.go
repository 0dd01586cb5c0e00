package engine

import (
	"testing"
	"time"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/op"
)

// The times here are made up. Rank 1 is late for every call of the faster recipe, which has rank 0
// wait for much longer than either recipe takes.
func TestALatePeerDoesNotMisleadTheChoice(t *testing.T) {
	slow, fast := tune.Recipe{Chunk: 4 << 10}, tune.Recipe{Chunk: 8 << 10}
	plan := tune.For(&layout.Job{Size: 2, Tuning: layout.Tuning{CPUs: 2, Inline: -1}}, 2, true)
	plan.Contenders = []tune.Recipe{slow, fast}
	flow := op.NewFlow(0, 2)
	flow.Kind, flow.Widest = layout.AllReduce, 1<<20
	var c choice
	c.init(&plan, &flow)

	slots := []layout.Slot{{Header: new(layout.Header)}, {Header: new(layout.Header)}}
	for range 50 {
		staging, rest, late := 10*time.Microsecond, 100*time.Microsecond, time.Duration(0)
		if c.pick(tune.Staged).Chunk == fast.Chunk {
			rest, late = 80*time.Microsecond, time.Second
		}
		c.confirm(slots)
		c.finish()
		c.timing, slots[1].Offer = layout.OfferTimes(staging+late, rest), layout.OfferTimes(staging, rest/2)
	}
	if got := c.champion(tune.Staged); got.Chunk != fast.Chunk {
		t.Errorf("the champion is %v", got)
	}
}
