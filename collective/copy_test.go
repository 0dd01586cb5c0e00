//go:build linux

package collective_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/machine/cpu"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// The way to copy bears on the recipes, which the ranks must agree on.
func TestRanksThatCopyDifferentlyAgree(t *testing.T) {
	methods := []cpu.Method{cpu.Movsb, cpu.Memmove}
	if len(cpu.Methods()) < 2 && !ranktest.IsRank() {
		t.Skip("this build has one way to copy")
	}
	differ := func(r *ranktest.Rank) { r.Env = append(r.Env, "HUDDLE_COPY="+methods[r.Number].String()) }
	for _, r := range ranktest.Start(t, 2, differ, ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
		if !slices.Equal(cpu.Methods(), methods[c.Rank():][:1]) {
			return fmt.Errorf("rank %d copies with %v", c.Rank(), cpu.Methods())
		}
		for n := 1001; n < 4<<20; n *= 3 {
			buf, want := make([]int32, n), make([]int32, n)
			for i := range buf {
				buf[i], want[i] = int32(i*(c.Rank()+1)), int32(3*i)
			}
			if err := collective.AllReduce(ctx, c, buf, collective.Sum); err != nil {
				return err
			}
			if !slices.Equal(buf, want) {
				return fmt.Errorf("the sum of %d elements is wrong", n)
			}
		}
		return nil
	})) {
		r.Check(t)
	}
}
