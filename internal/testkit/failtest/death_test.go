//go:build linux && (amd64 || arm64)

package failtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// The sizes of the paths would otherwise drift away from the thresholds unnoticed.
func TestOnlyShortPathsEndWithTheOpeningStep(t *testing.T) {
	t.Parallel()
	ctx, comms := bounded(t), joined(t, 3)
	for _, p := range paths {
		must(t, together(3, func(rank int) error {
			c := comms[rank]
			b, err := p.buffers(c)
			if err != nil {
				return err
			}
			err = allReduce.run(ctx, c, b, p.part, 0)
			if s := c.Stats(); err == nil && (s.Path != p.reported || (s.Last.Steps > 1) != p.long()) {
				err = fmt.Errorf("a call meant for the %s path was %s, in %d steps", p.name, s.Path, s.Last.Steps)
			}
			return errors.Join(err, p.free(c, b))
		}))
	}
}

func TestKilledInCollective(t *testing.T) {
	t.Parallel()
	for i, v := range variants() {
		points := []failpoint.Point{failpoint.BeforeOpening, failpoint.Posted, failpoint.AfterOpening}
		switch {
		case v.name == allReduce.name || v.name == splitOp.name:
			if v.path.long() {
				points = append(points, failpoint.Midway)
			}
		case v.path.long():
			points = []failpoint.Point{failpoint.Midway}
		default:
			points = points[:1]
		}
		for _, point := range points {
			t.Run(fmt.Sprint(v, "-", point), func(t *testing.T) {
				t.Parallel()
				const size = 3
				victim := (i + i/len(paths)/size) % size
				outlive(t, ranktest.Start(t, size, nil, ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
					return killIn(ctx, c, v, point, victim)
				})), victim)
			})
		}
	}
}

// killIn runs one rank of a call in which the victim dies at point.
func killIn(ctx context.Context, c *collective.Comm, v variant, point failpoint.Point, victim int) error {
	b, err := v.path.buffers(c)
	if err != nil {
		return err
	}
	if err := v.run(ctx, c, b, v.path.part, 0); err != nil {
		return err
	}
	if took := c.Stats().Path; took != v.path.reported {
		return fmt.Errorf("the call took the %s path", took)
	}
	if err := c.Barrier(ctx); err != nil {
		return err
	}
	if c.Rank() == victim {
		return v.run(trip(ctx, point, die), c, b, v.path.part, 1)
	}
	// Once the victim has published something, that may be all that this rank needs.
	if err = v.run(ctx, c, b, v.path.part, 1); err == nil && point != failpoint.BeforeOpening {
		err = c.Barrier(ctx)
	}
	return errors.Join(want(err, collective.ErrPeerLost, []int{victim}, fmt.Sprint("rank ", victim)), stuckOn(ctx, c, err))
}

// stuckOn returns nil if every kind of call on c gives the error first.
func stuckOn(ctx context.Context, c *collective.Comm, first error) error {
	_, probeErr := collective.Probe[byte](ctx, c, collective.AnySource, 0)
	_, splitErr := c.Split(ctx, 0, 0)
	c.Abort(errors.New("a later cause"))
	for i, err := range []error{
		probeErr, splitErr, c.Barrier(ctx), c.Barrier(expired(ctx)), works(ctx, c), send(ctx, c, 0), recv(ctx, c, 0),
		c.Start(ctx, func(context.Context, *collective.Comm) error { return nil }).Wait(),
	} {
		if !errors.Is(err, first) {
			return fmt.Errorf("later call %d gave %q, not the first error, %q", i, fmt.Sprint(err), fmt.Sprint(first))
		}
	}
	return nil
}

func TestKilledInMessage(t *testing.T) {
	t.Parallel()
	large := func() []byte { return make([]byte, 8<<20) }
	sending := func(ctx context.Context, c *collective.Comm) error {
		return collective.Send(ctx, c, large(), 1-c.Rank(), 0)
	}
	receiving := func(ctx context.Context, c *collective.Comm) error {
		_, err := collective.Recv(ctx, c, large(), 1-c.Rank(), 0)
		return err
	}
	waiting := func(ctx context.Context, c *collective.Comm) error {
		_, err := collective.Probe[byte](ctx, c, 1-c.Rank(), 1)
		return err
	}
	for name, calls := range map[string]struct{ survivor, victim ranktest.Func }{
		"Send":  {sending, receiving},
		"Recv":  {receiving, sending},
		"Probe": {waiting, waiting},
		"StartSend": {func(ctx context.Context, c *collective.Comm) error {
			return collective.StartSend(ctx, c, large(), 1, 0).Wait()
		}, waiting},
		"SendRecv": {func(ctx context.Context, c *collective.Comm) error {
			_, err := collective.SendRecv(ctx, c, large(), large(), 1, 1, 0)
			return err
		}, sending},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			outlive(t, ranktest.Start(t, 2, nil, ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
				if c.Rank() == 1 {
					return calls.victim(trip(ctx, failpoint.InMessage, die), c)
				}
				return want(calls.survivor(ctx, c), collective.ErrPeerLost, []int{1})
			})), 1)
		})
	}
}

// A death fails only the message calls that need that rank, and breaks nothing.
func TestMessagesOutliveAPeer(t *testing.T) {
	t.Parallel()
	outlive(t, ranktest.Start(t, 3, nil, ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
		switch c.Rank() {
		case 2:
			die()
		case 1:
			return errors.Join(recv(ctx, c, 0), send(ctx, c, 0))
		}
		if err := want(recv(ctx, c, 2), collective.ErrPeerLost, []int{2}); err != nil {
			return err
		}
		anyone := pending(ctx, failpoint.InMessage, func(ctx context.Context) error { return recv(ctx, c, collective.AnySource) })
		return errors.Join(send(ctx, c, 1), <-anyone, want(recv(ctx, c, collective.AnySource), collective.ErrPeerLost, []int{1, 2}))
	})), 2)
}

func TestEarlyExit(t *testing.T) {
	t.Parallel()
	main := func(leave func()) ranktest.Func {
		return func(ctx context.Context, c *collective.Comm) error {
			if c.Rank() == 1 {
				leave()
				return nil
			}
			return want(works(ctx, c), collective.ErrPeerLost, []int{1})
		}
	}
	t.Run("returning", func(t *testing.T) { ranktest.Each(t, 3, main(func() {})) })
	t.Run("without Close", func(t *testing.T) {
		ranks := ranktest.Start(t, 3, nil, ranktest.Joined(main(func() { unix.Exit(0) })))
		succeed(t, ranks[0], ranks[2])
		must(t, ranks[1].Wait())
	})
}

// Rank 0 is held inside the last call until the others have finished it and died.
func TestFinishedPeerFailsNobody(t *testing.T) {
	t.Parallel()
	outlive(t, ranktest.Start(t, 3, nil, ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
		buf, slow := []int64{int64(c.Rank() + 1)}, c.Rank() == 0
		var held error
		if slow {
			ctx = trip(ctx, failpoint.Posted, func() {
				held = errors.Join(send(ctx, c, 1), send(ctx, c, 2),
					want(recv(ctx, c, collective.AnySource), collective.ErrPeerLost, []int{1, 2}))
			})
		} else if err := recv(ctx, c, 0); err != nil {
			return err
		}
		if err := collective.AllReduce(ctx, c, buf, sum); err != nil || held != nil || buf[0] != 6 {
			return errors.Join(err, held, fmt.Errorf("the sum is %d", buf[0]))
		}
		if !slow {
			die()
		}
		return nil
	})), 1, 2)
}

func TestGoroutineRankEnds(t *testing.T) {
	t.Parallel()
	failure := errors.New("out of data")
	for name, test := range map[string]struct {
		end   func() error
		text  string
		peers error
	}{
		"error":  {func() error { return failure }, "out of data", collective.ErrAborted},
		"panic":  {func() error { panic(failure) }, "rank 1 panicked: out of data", collective.ErrPeerLost},
		"Goexit": {func() error { runtime.Goexit(); return nil }, "rank 1 called runtime.Goexit", collective.ErrPeerLost},
	} {
		t.Run(name, func(t *testing.T) {
			got := make([]error, 4)
			err := collective.Run(bounded(t), len(got), func(ctx context.Context, c *collective.Comm) (err error) {
				switch c.Rank() {
				case 0:
					err = works(ctx, c)
				case 1:
					return test.end()
				case 2:
					err = recv(context.WithoutCancel(ctx), c, 3)
				case 3:
					<-ctx.Done()
					err = context.Cause(ctx)
				}
				got[c.Rank()] = err
				return err
			})
			must(t, mentions(err, test.text), want(got[0], test.peers, []int{1}, test.text), want(got[2], test.peers, []int{1}, test.text))
			if errors.Is(err, collective.ErrAborted) || !errors.Is(got[3], err) || name != "Goexit" && !errors.Is(err, failure) {
				t.Errorf("Run returned %v and cancelled with %v; want the first cause in both", err, got[3])
			}
		})
	}
}

func TestGoroutineRankLeavesSubgroupOpen(t *testing.T) {
	t.Parallel()
	ranktest.Goroutines(t, 2, func(ctx context.Context, c *collective.Comm) error {
		child, err := c.Split(ctx, 0, 0)
		if err != nil || c.Rank() == 1 {
			return err
		}
		return want(child.Barrier(ctx), collective.ErrPeerLost, []int{1})
	})
}

// Rank 0 is stopped in a collective, and then in a Shrink that it must conclude, until
// its peers have looked for deaths several times.
func TestStoppedRankIsNotDead(t *testing.T) {
	t.Parallel()
	stop := func() { // A signal for the process could go to another thread, and let this one run on.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSTOP)
	}
	p := newProgram(t, ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
		const looks = 4
		first, second := tripNth(ctx, failpoint.Asleep, looks, cue), tripNth(ctx, failpoint.InShrink, looks, cue)
		if c.Rank() == 0 {
			first, second = trip(ctx, failpoint.Midway, stop), trip(ctx, failpoint.InShrink, stop)
		}
		if err := errors.Join(works(first, c), c.Barrier(ctx)); err != nil {
			return err
		}
		return shrinksTo(second, c, 0, 1, 2)
	}))
	ranks := p.start(3)
	for range 2 {
		p.awaitCues(2)
		must(t, halt(ranks[0], 0), ranks[0].Process.Signal(unix.SIGCONT))
	}
	succeed(t, ranks...)
}

func TestRunReturnsTheCauseThatCameSecond(t *testing.T) {
	cause := errors.New("the real cause")
	for name, leave := range map[string]func(*collective.Comm){
		"close": func(c *collective.Comm) { c.Close() },
		"abort": func(c *collective.Comm) { c.Abort(errors.New("leaving")) },
	} {
		err := collective.Run(t.Context(), 2, func(ctx context.Context, c *collective.Comm) error {
			sub, err := c.Split(ctx, 0, 0)
			if err != nil || c.Rank() == 0 {
				return errors.Join(err, sub.Barrier(ctx))
			}
			leave(sub)
			<-ctx.Done() // Rank 0 has returned.
			return cause
		})
		if !errors.Is(err, cause) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestRunReturnsTheBadArgumentThatCameSecond(t *testing.T) {
	// run has rank 1 pass a bad root, and end after rank 0 has returned the mismatch.
	run := func(end func(ctx context.Context, c *collective.Comm, own error) error) error {
		return collective.Run(t.Context(), 2, func(ctx context.Context, c *collective.Comm) error {
			err := collective.Broadcast(ctx, c, []byte{0}, -c.Rank())
			if c.Rank() == 0 {
				return err
			}
			<-ctx.Done()
			return end(ctx, c, err)
		})
	}
	must(t, want(run(func(_ context.Context, _ *collective.Comm, own error) error { return own }), collective.ErrInvalid, []int{1}))
	// What befalls a rank that has carried on is no cause.
	must(t, want(run(func(ctx context.Context, c *collective.Comm, _ error) error { return c.Barrier(ctx) }), collective.ErrMismatch, []int{1}))
	must(t, want(run(func(ctx context.Context, _ *collective.Comm, _ error) error { return ctx.Err() }), collective.ErrMismatch, []int{1}))
}

func TestLossSaysHowThePeerLeft(t *testing.T) {
	ranktest.Each(t, 2, func(ctx context.Context, c *collective.Comm) error {
		if c.Rank() == 0 {
			return collective.Send(ctx, c, []byte{1}, 1, 7)
		}
		_, err := collective.Recv(ctx, c, []byte{0}, 0, 8)
		return want(err, collective.ErrPeerLost, []int{0}, "closed the Comm without sending a message with tag 8", "tag 7 is unreceived")
	})
}

func TestRunKeepsALossThatWasTheCause(t *testing.T) {
	err := collective.Run(t.Context(), 3, func(ctx context.Context, c *collective.Comm) error {
		switch c.Rank() {
		case 0:
			return nil
		case 1:
			return recv(ctx, c, 0)
		}
		<-ctx.Done()
		return errors.New("told to stop")
	})
	if !errors.Is(err, collective.ErrPeerLost) {
		t.Errorf("got %v", err)
	}
}
