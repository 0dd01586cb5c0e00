//go:build linux && (amd64 || arm64)

package failtest

import (
	"context"
	"errors"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// Rank 1 dies with an Alloc, and with a window that is its alone. Hundreds of later ones push
// those to an older page of its ledger.
func TestShrinkFreesWhatADeadRankHeld(t *testing.T) {
	t.Parallel()
	outlive(t, ranktest.Start(t, 3, nil, named(func(ctx context.Context, c *collective.Comm, job string) error {
		own, errOwn := filledAlloc(c, 1000)
		window, errWindow := collective.AllocShared[int32](ctx, c, 3)
		alone, errSplit := c.Split(ctx, c.Rank(), 0)
		if err := errors.Join(errOwn, errWindow, errSplit); err != nil {
			return err
		}
		defer alone.Close()
		window[c.Rank()] = 1
		if c.Rank() == 1 {
			sharedOrFail(t, c, large)
			_, err := collective.AllocShared[byte](ctx, alone, large)
			for i := range 400 {
				if buf := sharedOrFail(t, c, 1); i%3 == 0 {
					must(t, collective.Free(c, buf))
				}
			}
			must(t, err, c.Barrier(ctx))
			die()
		}
		if err := errors.Join(c.Barrier(ctx), want(c.Barrier(ctx), collective.ErrPeerLost, []int{1})); err != nil || !holdsLarge(job) {
			return errors.Join(err, errors.New("the memory has gone before the Shrink"))
		}
		return errors.Join(shrinksTo(ctx, c, 0, 2), awaitRelease(job), allAre(own, 1), allAre(window, 1))
	})), 1)
}

func sharedOrFail(t testing.TB, c *collective.Comm, n int) []byte {
	buf, err := collective.Alloc[byte](c, n)
	must(t, err)
	return buf
}

// Rank 0 posts the last step of a call with rank 1, and dies. Rank 1 has yet to read its src
// when rank 2 shrinks another group, which frees that.
func TestSlowReaderOfAFreedAllocFails(t *testing.T) {
	t.Parallel()
	outlive(t, ranktest.Start(t, 3, nil, named(func(ctx context.Context, c *collective.Comm, job string) error {
		reading, errReading := c.Split(ctx, []int{0, 0, 1}[c.Rank()], 0)
		shrinking, errShrinking := c.Split(ctx, []int{0, 1, 0}[c.Rank()], 0)
		src, err := filledAlloc(c, []int{large / 4, 4096, 4096}[c.Rank()])
		if err = errors.Join(err, errReading, errShrinking, c.Barrier(ctx)); err != nil {
			return err
		}
		gather := func(ctx context.Context) error {
			return collective.AllGather(ctx, reading, make([]int32, 2*4096), src[:4096])
		}
		switch c.Rank() {
		case 0:
			return gather(tripNth(ctx, failpoint.Posted, 2, die))
		case 1:
			slow := trip(ctx, failpoint.InStride, func() { err = awaitRelease(job) })
			return errors.Join(want(gather(slow), collective.ErrPeerLost, []int{0}), err)
		}
		return errors.Join(want(shrinking.Barrier(ctx), collective.ErrPeerLost, []int{0}), shrinksTo(ctx, shrinking, 2), awaitRelease(job))
	})), 0)
}

// Rank 0 makes a window, posts its last step and dies. Rank 1 has yet to open the window when
// rank 2 shrinks another group, and finds that nobody has it.
func TestSlowOpenerOfAFreedWindowFails(t *testing.T) {
	t.Parallel()
	outlive(t, ranktest.Start(t, 3, nil, named(func(ctx context.Context, c *collective.Comm, job string) error {
		sharing, errSharing := c.Split(ctx, []int{0, 0, 1}[c.Rank()], 0)
		shrinking, errShrinking := c.Split(ctx, []int{0, 1, 0}[c.Rank()], 0)
		if err := errors.Join(errSharing, errShrinking, c.Barrier(ctx)); err != nil {
			return err
		}
		switch c.Rank() {
		case 0:
			_, err := collective.AllocShared[byte](tripNth(ctx, failpoint.Posted, 3, die), sharing, large)
			return err
		case 1:
			slow := tripNth(ctx, failpoint.Posted, 2, func() { must(t, recv(ctx, c, 2)) })
			_, err := collective.AllocShared[byte](slow, sharing, large)
			return errors.Join(want(err, collective.ErrPeerLost, []int{0}), awaitRelease(job))
		}
		return errors.Join(want(shrinking.Barrier(ctx), collective.ErrPeerLost, []int{0}), shrinksTo(ctx, shrinking, 2), awaitRelease(job), send(ctx, c, 1))
	})), 0)
}
