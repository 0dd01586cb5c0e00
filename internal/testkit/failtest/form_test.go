//go:build linux && (amd64 || arm64)

package failtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// form is huddle_group, without a timeout.
func form(ctx context.Context, c *collective.Comm, name string, members ...int) (*collective.Comm, error) {
	formed, err := (*engine.Comm)(c).Form(ctx, members, name, 0)
	return (*collective.Comm)(formed), err
}

// formAndUse forms a group, checks that all its members have the same name for it, and closes it.
func formAndUse(ctx context.Context, c *collective.Comm, name string, members ...int) error {
	g, err := form(ctx, c, name, members...)
	if err != nil {
		return err
	}
	defer g.Close()
	got := make([]int, len(members))
	err = collective.AllGather(collective.WithLabel(ctx, name), g, got, []int{c.Origin(c.Rank())})
	if err == nil && (!slices.Equal(got, members) || !slices.Equal(origins(g), members)) {
		err = fmt.Errorf("the group of %v has the origins %v, and gathered %v", members, origins(g), got)
	}
	return err
}

func formFails(ctx context.Context, c *collective.Comm, name string, members ...int) error {
	g, err := form(ctx, c, name, members...)
	g.Close()
	return err
}

func TestFormedGroupsOverlap(t *testing.T) {
	t.Parallel()
	groups := [][]int{{0, 1}, {1, 0}, {3, 0, 2}, {2}, {3, 2, 1, 0}, {0, 1}}
	ranktest.Each(t, 4, func(ctx context.Context, c *collective.Comm) error {
		return together(len(groups)+1, func(i int) (err error) {
			for round := 0; round < scaled(20, 5) && err == nil; round++ {
				if i == len(groups) {
					err = c.Barrier(ctx)
				} else if slices.Contains(groups[i], c.Rank()) {
					err = formAndUse(ctx, c, fmt.Sprint(i/5), groups[i]...)
				}
			}
			return err
		})
	})
}

func TestDeathWhileForming(t *testing.T) {
	t.Parallel()
	members := []int{2, 0, 1}
	for _, c := range []struct {
		point  failpoint.Point
		nth    int
		victim int // in the group
	}{
		{"beforehand", 0, 0}, {"beforehand", 0, 1},
		{failpoint.Answering, 1, 0}, {failpoint.Answering, 2, 0}, {failpoint.Answered, 1, 0}, {failpoint.Answered, 1, 2},
	} {
		t.Run(fmt.Sprint(c.point, c.nth, c.victim), func(t *testing.T) {
			t.Parallel()
			victim := members[c.victim]
			p := newProgram(t, ranktest.Joined(func(ctx context.Context, world *collective.Comm) error {
				if world.Rank() == victim {
					if c.nth == 0 {
						die()
					}
					return formFails(tripNth(ctx, c.point, c.nth, die), world, "", members...)
				}
				survivors := slices.Delete(slices.Clone(members), c.victim, c.victim+1)
				err := errors.Join(
					want(formFails(ctx, world, "", members...), collective.ErrPeerLost, []int{c.victim}),
					want(world.Barrier(ctx), collective.ErrPeerLost, []int{victim}))
				if lost := (*engine.Comm)(world).Lost(); !slices.Equal(lost, []int{victim}) {
					err = errors.Join(err, fmt.Errorf("the lost ranks are %v", lost))
				}
				return errors.Join(err, formAndUse(ctx, world, "", survivors...))
			}))
			outlive(t, p.start(3), victim)
		})
	}
}

// Every round gives a quick member the chance to exit before a slow one has looked.
func TestLeavingAFormedGroupFailsNobody(t *testing.T) {
	t.Parallel()
	ctx := bounded(t)
	for range scaled(20, 3) {
		world := joined(t, 3)
		must(t, together(3, func(rank int) error {
			defer world[rank].Close()
			return formFails(ctx, world[rank], "", 0, 1, 2)
		}))
	}
}

func TestOnlyALaterShrinkBreaksAFormedGroup(t *testing.T) {
	onBoth(t, 2, func(t *testing.T, ctx context.Context, world []*collective.Comm) {
		must(t, together(2, func(rank int) error {
			before, err := form(ctx, world[rank], "", 0, 1)
			if err != nil {
				return err
			}
			defer before.Close()
			if err := shrinksTo(ctx, world[rank], 0, 1); err != nil {
				return err
			}
			return errors.Join(want(before.Barrier(ctx), collective.ErrAborted, nil, "shrunk"), formAndUse(ctx, world[rank], "", 0, 1))
		}))
	})
}

func requestsOf(c *collective.Comm) (n int) {
	entries := &(*engine.Comm)(c).Group().Job.Header.Requests[c.Rank()].Entries
	for i := range entries {
		if entries[i].Load() != 0 {
			n++
		}
	}
	return n
}

func TestFormingIsRefusedOrClosed(t *testing.T) {
	onBoth(t, 2, func(t *testing.T, ctx context.Context, world []*collective.Comm) {
		c, results := world[0], make(chan error)
		for i := range layout.MaxRequests {
			go func() { results <- formFails(ctx, c, fmt.Sprint(i), 1, 0) }()
		}
		must(t, eventually("the requests", func() bool { return requestsOf(c) == layout.MaxRequests }))
		must(t, want(formFails(ctx, c, "0", 1, 0), collective.ErrInvalid, []int{1}, "same name"),
			want(formFails(ctx, c, "more", 1, 0), collective.ErrInvalid, []int{1}, "limit"))
		c.Close()
		for range layout.MaxRequests {
			must(t, want(<-results, collective.ErrClosed, nil))
		}
	})
}

// A member gives up at each point, and then all try again under the same name.
func TestFormingKeepsNoMemory(t *testing.T) {
	t.Parallel()
	ctx, name := bounded(t), newName()
	world := joinedAs(t, collective.Config{Name: name, Size: 3})
	before, err := sharedBytes(name)
	must(t, err)
	for range repeats(300, 10) {
		must(t, together(3, func(rank int) error { return formAndUse(ctx, world[rank], "", 0, 1, 2) }))
	}
	must(t, want(formFails(expired(ctx), world[1], "", 0, 1, 2), context.DeadlineExceeded, []int{0, 2}))

	// Rank 2 withdraws just after the first member has seen its request.
	leaving, leave := context.WithCancel(ctx)
	defer leave()
	left := make(chan struct{})
	must(t, together(3, func(rank int) error {
		if rank == 2 {
			defer close(left)
			return want(formFails(leaving, world[2], "", 0, 1, 2), context.Canceled, nil)
		}
		slow := trip(ctx, failpoint.Answering, func() { leave(); <-left })
		return want(formFails(slow, world[rank], "", 0, 1, 2), collective.ErrAborted, []int{2}, "gave up")
	}))

	// Rank 0 runs out of time while rank 1 is slow to open the block.
	timedOut := make(chan struct{})
	must(t, together(2, func(rank int) error {
		if rank == 1 {
			_ = formFails(trip(ctx, failpoint.Answered, func() { <-timedOut }), world[1], "", 0, 1) // Either outcome is right.
			return nil
		}
		defer close(timedOut)
		return want(formFails(expiring(ctx, failpoint.Answered, 1), world[0], "", 0, 1), context.DeadlineExceeded, []int{1})
	}))

	must(t, together(3, func(rank int) error { return formAndUse(ctx, world[rank], "", 0, 1, 2) }))
	after, err := sharedBytes(name)
	if must(t, err); after != before {
		t.Errorf("the job's memory has grown from %d bytes to %d", before, after)
	}
}
