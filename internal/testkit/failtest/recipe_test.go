//go:build linux && (amd64 || arm64)

package failtest

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/internal/machine/cpu"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// A rank dies in the first call after a change of recipe. The survivors name it, and go on without it.
func TestKilledAsTheRecipeChanges(t *testing.T) {
	t.Parallel()
	recipes := []tune.Recipe{
		{Copy: cpu.Movsb, Chunk: 4 << 10, Ahead: 1},
		{Weave: true, WriteBack: true, Chunk: 2 << 10, Ahead: 4},
		{Copy: cpu.Stream, Chunk: 16 << 10, Threads: 3},
		{Direct: true, Weave: true, Threads: 2},
	}
	const part = 8 << 10
	for i := range scaled(3, 1) * len(recipes) {
		before, after, o := recipes[(i+1+i/len(recipes))%len(recipes)], recipes[i%len(recipes)], collectives[i*5%len(collectives)]
		t.Run(fmt.Sprint(o.name, "-", i), func(t *testing.T) {
			t.Parallel()
			size := 2 + i%3%2
			victim := i % size
			outlive(t, ranktest.Start(t, size, usualSizes, ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
				b, err := path{part: part, alloc: true}.buffers(c)
				if err != nil {
					return err
				}
				(*engine.Comm)(c).Contend(before)
				if err := errors.Join(o.run(ctx, c, b, part, 0), c.Barrier(ctx)); err != nil {
					return err
				}
				(*engine.Comm)(c).Contend(after)
				if c.Rank() == victim {
					return o.run(trip(ctx, failpoint.Midway, die), c, b, part, 1)
				}
				if err = o.run(ctx, c, b, part, 1); err == nil { // It may have had all that it needs.
					err = c.Barrier(ctx)
				}
				if err := want(err, collective.ErrPeerLost, []int{victim}); err != nil {
					return err
				}
				rest, err := c.Shrink(ctx)
				if err != nil {
					return err
				}
				defer rest.Close()
				return o.run(ctx, rest, b, part, 2)
			})), victim)
		})
	}
}
