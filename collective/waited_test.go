package collective_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// In a bubble only sleeps take time, so the times are exact.
func TestWaitedForChargesTheLastToArrive(t *testing.T) {
	const ms = time.Millisecond
	var x [1]int32
	for name, test := range map[string]struct {
		delays    []time.Duration
		call      func(context.Context, *collective.Comm) error
		want      [][]time.Duration
		forNobody time.Duration
	}{
		"a collective": {
			[]time.Duration{0, 7 * ms, 90 * ms, 30 * ms},
			func(ctx context.Context, c *collective.Comm) error { return c.Barrier(ctx) },
			[][]time.Duration{{0, 0, 90 * ms, 0}, {0, 0, 83 * ms, 0}, {0, 0, 0, 0}, {0, 0, 60 * ms, 0}}, 0,
		},
		"a wildcard": {
			[]time.Duration{5 * ms, 0, 45 * ms},
			func(ctx context.Context, c *collective.Comm) (err error) {
				switch c.Rank() {
				case 0:
					_, err = collective.Recv(ctx, c, make([]int32, 1), collective.AnySource, 0)
				case 2:
					err = collective.Send(ctx, c, x[:], 0, 0)
				}
				return err
			},
			[][]time.Duration{{0, 0, 40 * ms}, {0, 0, 0}, {0, 0, 0}}, 0,
		},
		"a wildcard that expires": {
			[]time.Duration{0, 0, 0},
			func(ctx context.Context, c *collective.Comm) error {
				ctx, cancel := context.WithTimeout(ctx, 20*ms)
				defer cancel()
				_, err := collective.Recv(ctx, c, make([]int32, 1), collective.AnySource, 0)
				time.Sleep(ms) // No rank leaves before all have expired.
				return expectError(err, context.DeadlineExceeded, nil)
			},
			[][]time.Duration{{0, 0, 0}, {0, 0, 0}, {0, 0, 0}},
			20 * ms,
		},
		"a long send": {
			[]time.Duration{0, 60 * ms},
			func(ctx context.Context, c *collective.Comm) error {
				buf := make([]byte, 1<<20)
				if c.Rank() == 0 {
					return collective.Send(ctx, c, buf, 1, 0)
				}
				_, err := collective.Recv(ctx, c, buf, 0, 0)
				return err
			},
			[][]time.Duration{{0, 60 * ms}, {0, 0}}, 0,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				err := collective.Run(t.Context(), len(test.delays), func(ctx context.Context, c *collective.Comm) error {
					time.Sleep(test.delays[c.Rank()])
					err := test.call(ctx, c)
					want, stats := test.want[c.Rank()], c.Stats()
					if stats.Total.Waited != slices.Max(want)+test.forNobody || stats.Last.Calls > 0 && stats.Last != stats.Total {
						t.Errorf("rank %d has %+v, after waiting %v", c.Rank(), stats, slices.Max(want))
					}
					if got := c.WaitedFor(); !slices.Equal(got, want) {
						t.Errorf("rank %d waited for %v, want %v", c.Rank(), got, want)
					}
					return err
				})
				if err != nil {
					t.Error(err)
				}
			})
		})
	}
}

// A loaded machine delays other ranks too, so the job goes on until the slow one stands
// out in four steps together.
func TestWaitedForNamesTheSlowRank(t *testing.T) {
	const slow = 2
	ranktest.Each(t, 4, func(ctx context.Context, c *collective.Comm) error {
		step := 20 * time.Millisecond
		if c.Rank() == slow {
			step += step / 5
		}
		for range 500 {
			before := c.WaitedFor()
			for range 4 {
				time.Sleep(step)
				if err := c.Barrier(ctx); err != nil {
					return err
				}
			}
			waits, all := c.WaitedFor(), time.Duration(0)
			for member := range waits {
				waits[member] -= before[member]
			}
			if err := collective.AllReduce(ctx, c, waits, collective.Sum); err != nil {
				return err
			}
			for _, d := range waits {
				all += d
			}
			if waits[slow] > all*3/4 {
				before, err := c.WaitedFor(), c.Close()
				if !slices.Equal(c.WaitedFor(), before) {
					err = errors.New("the times are gone after Close")
				}
				return err
			}
		}
		return fmt.Errorf("rank %d never stood out in %v", slow, c.WaitedFor())
	})
}
