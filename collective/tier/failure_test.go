package tier

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

var barrier = tensor.Call{Kind: tensor.Barrier}

// blames checks an error's kind, the ranks that it names and a phrase of its text.
func blames(err, kind error, ranks []int, phrase string) error {
	e, ok := errors.AsType[*collective.Error](err)
	if !ok || !errors.Is(err, kind) || !slices.Equal(e.Ranks, ranks) || !strings.Contains(err.Error(), phrase) {
		return fmt.Errorf("got %#v (%v), want %q from ranks %v, with %q", e, err, kind, ranks, phrase) //nolint:errorlint // err may be nil
	}
	return nil
}

// In "abab", rank 3 is rank 1 both of its host and of its rail, so a local number
// would show.

func TestMismatchNamesGlobalRanks(t *testing.T) {
	onHosts(t, "abab", nil, func(ctx context.Context, b *backend, _ func() error) error {
		n := []int{10, 10, 10, 8}[b.rank]
		oneRank := blames(b.Do(ctx, allReduce(tensor.Of(make([]int32, n)), collective.Sum)),
			collective.ErrMismatch, []int{3}, "rank 3 has allreduce of int32[8]")
		n = []int{10, 8, 10, 8}[b.rank]
		oneHost := blames(b.Do(ctx, allReduce(tensor.Of(make([]int32, n)), collective.Sum)),
			collective.ErrMismatch, []int{0, 1, 2, 3}, "ranks 1 and 3 have allreduce of int32[8]")
		var err error
		if b.rank == 2 {
			_, err = b.Split(ctx, 0, 0)
		} else {
			err = b.Do(ctx, barrier)
		}
		return errors.Join(oneRank, oneHost, blames(err, collective.ErrMismatch, []int{2}, "rank 2 has split"), b.Do(ctx, barrier))
	})
}

func TestLossNamesGlobalRank(t *testing.T) {
	onHosts(t, "abab", nil, func(ctx context.Context, b *backend, _ func() error) error {
		if b.rank == 3 {
			return b.Close()
		}
		return blames(b.Do(ctx, barrier), collective.ErrPeerLost, []int{3}, "rank 3 has")
	})
}

func TestDeadlineNamesGlobalRank(t *testing.T) {
	onHosts(t, "abab", nil, func(ctx context.Context, b *backend, _ func() error) error {
		switch b.rank {
		case 3:
			return nil
		case 1:
			ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
			defer cancel()
			if err := b.Do(ctx, barrier); !strings.Contains(fmt.Sprint(err), "this rank gave up") { // as a stalled test may
				return blames(err, context.DeadlineExceeded, []int{3}, "rank 3 has not arrived")
			}
			return nil
		}
		return blames(b.Do(ctx, barrier), collective.ErrAborted, []int{1}, "aborted by rank 1")
	})
}

// Rank 2 waits for rank 0, which shares no link of a collective with rank 3 and is
// not even in a call.
func TestAbortPassesThroughIdleRanks(t *testing.T) {
	onHosts(t, "abab", nil, func(ctx context.Context, b *backend, _ func() error) error {
		switch b.rank {
		case 2:
			return blames(b.Do(ctx, barrier), collective.ErrAborted, []int{3}, "aborted by rank 3: out of tea")
		case 3:
			b.Abort(errors.New("out of tea"))
		}
		return nil
	})
}

// mute is a backend that passes on no cause.
type mute struct{ tensor.Backend }

func (m mute) Abort(error) { m.Backend.Abort(nil) }

func TestBlameDoesNotRestOnText(t *testing.T) {
	const cause = "[tier lost after 0 ranks 0] out of tea"
	onHosts(t, "abab", nil, func(ctx context.Context, b *backend, meet func() error) error {
		b.mu.Lock()
		for _, l := range b.links {
			l.Backend = mute{l.Backend}
		}
		b.mu.Unlock()
		if err := meet(); err != nil {
			return err
		}
		if b.rank == 3 {
			b.Abort(errors.New(cause))
		}
		return blames(b.Do(ctx, barrier), collective.ErrAborted, []int{3}, "aborted by rank 3: "+cause)
	})
}

func TestFailureInOneTierReleasesTheOther(t *testing.T) {
	setRailBytes(t, 64)
	fire := errors.New("the cable is on fire")
	for name, pick := range map[string]func(*backend) *link{
		"network": func(b *backend) *link { return b.rail },
		"local":   func(b *backend) *link { return b.local },
	} {
		t.Run(name, func(t *testing.T) {
			onHosts(t, "abab", nil, func(ctx context.Context, b *backend, _ func() error) error {
				kind, calls := collective.ErrAborted, 0
				if l := pick(b); b.rank == 3 {
					kind, l.Backend = fire, hooked{l.Backend, func(ctx context.Context, on tensor.Backend, c tensor.Call) error {
						if calls++; calls == 5 {
							return fire
						}
						return on.Do(ctx, c)
					}}
				}
				err := b.Do(ctx, allReduce(tensor.Of(make([]byte, 4096)), collective.Sum))
				for _, err := range []error{err, b.Do(ctx, barrier)} {
					if !errors.Is(err, kind) || !strings.Contains(err.Error(), fire.Error()) {
						return fmt.Errorf("rank %d got %w", b.rank, err)
					}
				}
				return nil
			})
		})
	}
}

func TestSecondGoroutineTakesNoPart(t *testing.T) {
	onHosts(t, "aab", nil, func(ctx context.Context, b *backend, _ func() error) error {
		var second error
		b.local.Backend = hooked{b.local.Backend, func(ctx context.Context, local tensor.Backend, c tensor.Call) error {
			second = b.Do(ctx, barrier)
			return local.Do(ctx, c)
		}}
		err := b.Do(ctx, barrier)
		return errors.Join(err, blames(second, collective.ErrInvalid, []int{b.rank}, "another goroutine"))
	})
}

func TestNewFailsOnEveryRank(t *testing.T) {
	if _, err := New(t.Context(), nil, ""); !errors.Is(err, collective.ErrInvalid) {
		t.Errorf("with no network: %v", err)
	}
	ranktest.Goroutines(t, 3, func(ctx context.Context, c *collective.Comm) error {
		kind := collective.ErrAborted
		if c.Rank() == 1 {
			var cancel func()
			ctx, cancel = context.WithCancel(ctx)
			cancel()
			kind = context.Canceled
		}
		if b, err := New(ctx, tensor.Shared(c), ""); b != nil || !errors.Is(err, kind) {
			return fmt.Errorf("rank %d got %v and %w", c.Rank(), b, err)
		}
		return nil
	})
}

func TestAnyReasonIsOnlyARefusal(t *testing.T) {
	onHosts(t, "abab", nil, func(ctx context.Context, b *backend, _ func() error) error {
		c, kind, phrase := barrier, collective.ErrMismatch, "rank 3 has an invalid argument (another group"
		if b.rank == 3 {
			c.Invalid, kind, phrase = fmt.Errorf("another group: %w", collective.ErrAborted), collective.ErrInvalid, "another group"
		}
		g := tensor.NewGroup(b)
		w := g.Start(ctx, func(ctx context.Context, g *tensor.Group) error { return g.Do(ctx, c) })
		return errors.Join(blames(w.Wait(), kind, []int{3}, phrase), g.Barrier(ctx))
	})
}

func TestContextLabelStaysOutOfTheLinks(t *testing.T) {
	onHosts(t, "abab", nil, func(ctx context.Context, b *backend, _ func() error) error {
		ctx = collective.WithLabel(ctx, []string{"left", "left", "left", "right"}[b.rank])
		return errors.Join(blames(tensor.NewGroup(b).Barrier(ctx), collective.ErrMismatch, []int{3}, "right"), b.Do(ctx, barrier))
	})
}

func TestNewSeesALossBeforeTheJoin(t *testing.T) {
	if !job.Processes {
		t.Skip("on this system every rank is a host")
	}
	ranktest.Goroutines(t, 3, func(ctx context.Context, c *collective.Comm) error {
		if c.Rank() != 1 {
			_, err := New(ctx, tensor.Shared(c), "")
			return blames(err, collective.ErrPeerLost, []int{1}, "rank 1 has")
		}
		// This rank leaves as the survey, which takes two collectives, ends.
		calls, gone := 0, make(chan struct{})
		go func() {
			defer close(gone)
			_, _ = New(ctx, hooked{tensor.Shared(c), func(ctx context.Context, net tensor.Backend, c tensor.Call) error {
				err := net.Do(ctx, c)
				if calls++; calls == 2 {
					runtime.Goexit()
				}
				return err
			}}, "")
		}()
		<-gone
		return nil
	})
}

func TestTimeoutComesFromTheEnvironment(t *testing.T) {
	if !job.Processes {
		t.Skip("on this system every rank is a host")
	}
	// The variable is set once the network's ranks exist, so that they do not heed it.
	under := func(value string, size int, f ranktest.Func) {
		t.Run(value, func(t *testing.T) {
			set := sync.OnceFunc(func() { t.Setenv("HUDDLE_TIMEOUT", value) })
			ranktest.Goroutines(t, size, func(ctx context.Context, c *collective.Comm) error { set(); return f(ctx, c) })
		})
	}
	expired := make(chan struct{})
	under("1s", 2, func(ctx context.Context, c *collective.Comm) error {
		b, err := New(ctx, tensor.Shared(c), "")
		if err != nil {
			return err
		}
		defer b.Close()
		if c.Rank() == 1 {
			select {
			case <-expired:
			case <-ctx.Done():
			}
			return nil
		}
		defer close(expired)
		return blames(b.Do(ctx, barrier), context.DeadlineExceeded, []int{1}, "rank 1 has not arrived")
	})
	under("soon", 1, func(ctx context.Context, c *collective.Comm) error {
		_, err := New(ctx, tensor.Shared(c), "")
		return blames(err, collective.ErrInvalid, []int{0}, "HUDDLE_TIMEOUT")
	})
}

// Rank 2 stalls in the new group, where nothing that happens to the old one shows.
// There the ranks are in reverse order, so one of its numbers would show.
func TestSplitEndsWithItsParent(t *testing.T) {
	for _, test := range []struct {
		stop       func(*backend)
		own, peers error
	}{
		{func(b *backend) { b.Close() }, collective.ErrClosed, collective.ErrPeerLost},
		{func(b *backend) { b.Abort(nil) }, collective.ErrAborted, collective.ErrAborted},
	} {
		stalled, returned := make(chan struct{}), make(chan struct{})
		onHosts(t, "abc", nil, func(ctx context.Context, b *backend, _ func() error) error {
			switch b.rank {
			case 0:
				go func() {
					<-stalled
					test.stop(b)
				}()
			case 1:
				defer close(returned)
			case 2:
				stall := sync.OnceFunc(func() { close(stalled); <-returned })
				b.net.Backend = hooked{b.net.Backend, func(ctx context.Context, net tensor.Backend, c tensor.Call) error {
					stall()
					return net.Do(ctx, c)
				}}
			}
			ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
			defer cancel()
			_, err := b.Split(ctx, 0, -b.rank)
			switch {
			case b.rank != 0:
				return errors.Join(blames(err, test.peers, []int{0}, "rank 0"), ctx.Err())
			case !errors.Is(err, test.own):
				return errors.Join(fmt.Errorf("want %w", test.own), err)
			}
			return ctx.Err()
		})
	}
}

func TestSplitNamesTheRankThatFails(t *testing.T) {
	fire := errors.New("the cable is on fire")
	onHosts(t, "abc", nil, func(ctx context.Context, b *backend, _ func() error) error {
		kind := collective.ErrAborted
		if b.rank == 2 {
			kind, b.net.Backend = fire, hooked{b.net.Backend, func(context.Context, tensor.Backend, tensor.Call) error { return fire }}
		}
		_, err := b.Split(ctx, 0, -b.rank)
		return blames(err, kind, []int{2}, fire.Error())
	})
}
