package collective

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/core/launchenv"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/queue"
)

// Local returns the Comms of a new job whose ranks are goroutines of this process,
// in rank order. They reach any slice directly, so they need no [Alloc]. A rank
// leaves by closing its Comm. Until then it counts as slow, and peers that wait for it time out.
//
// HUDDLE_TIMEOUT, if set, takes the place of [Config.Timeout], here and in [Run].
func Local(size int) ([]*Comm, error) { return localFromEnv("local", size) }

func localFromEnv(op string, size int) ([]*Comm, error) {
	timeout, err := launchenv.Timeout(os.Getenv)
	if err != nil {
		return nil, invalid(op, "%v", err)
	}
	return local(op, size, Config{Timeout: timeout})
}

func local(op string, size int, cfg Config) ([]*Comm, error) {
	if size < 1 || size > layout.MaxRanks {
		return nil, invalid(op, "size %d is not between 1 and %d", size, layout.MaxRanks)
	}
	jobs, err := job.Local(size)
	if err != nil {
		return nil, invalid(op, "%v", err)
	}
	comms := make([]*Comm, size)
	for rank, j := range jobs {
		g, err := group.Root(j, cfg.timeout())
		if err != nil {
			return nil, newError(op, err)
		}
		comms[rank] = newComm(g)
	}
	return comms, nil
}

// Run calls rank on size goroutines, each with its own Comm of a new job, and
// returns when they all have. It closes each Comm as its function returns.
//
// When a rank fails, panics or calls runtime.Goexit, Run aborts the others, cancels
// their context and returns that first cause. After a panic or Goexit, the others'
// error is an [ErrPeerLost] as well as an [ErrAborted].
func Run(ctx context.Context, size int, rank func(context.Context, *Comm) error) error {
	comms, err := localFromEnv("run", size)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var (
		wg     sync.WaitGroup
		mu     sync.Mutex
		failed []int // in the order of their return
		errs   = make([]error, size)
	)
	for r, c := range comms {
		wg.Go(func() {
			queue.Guard(r, func() error { return rank(ctx, c) }, func(err error, crashed bool) {
				if crashed {
					err = &Error{Op: "run", Ranks: []int{r}, Err: err}
				}
				if err != nil {
					mu.Lock()
					failed, errs[r] = append(failed, r), err
					c.abandon(err, crashed)
					cancel(err) // under the lock, or a peer that was just woken could come first
					mu.Unlock()
				}
				c.Close()
				c.group().Job.Exit() // for the Comms that it has split off and left open
			})
		})
	}
	wg.Wait()
	return firstCause(failed, errs)
}

// firstCause returns the error of the first rank to fail, unless that only reports
// what another did. A rank that aborts or closes a Comm on its way out, or passes a bad
// argument, may return after the peers whose calls this ends.
func firstCause(failed []int, errs []error) error {
	if len(failed) == 0 {
		return nil
	}
	first := errs[failed[0]]
	f, ok := errors.AsType[*fault.Fault](first)
	if !ok {
		return first
	}
	for _, origin := range f.Origins {
		if origin >= len(errs) || errs[origin] == nil {
			continue
		}
		// A rank may outlive its bad argument, only to be stopped because of first.
		err := errs[origin]
		stopped := errors.Is(err, ErrAborted) || errors.Is(err, ErrPeerLost) || errors.Is(err, context.Canceled)
		if !stopped || !errors.Is(f, ErrMismatch) {
			return err
		}
	}
	return first
}

// abandon breaks c because its rank has failed.
func (c *Comm) abandon(err error, crashed bool) {
	if !crashed {
		c.Abort(err)
	} else if c.group().Enter() {
		defer c.group().Leave()
		what, _, _ := strings.Cut(errors.Unwrap(err).Error(), "\n")
		_ = c.group().Break(fault.New(ErrPeerLost, []int{c.Rank()}, "%v: %s", ErrPeerLost, what).Also(ErrAborted))
	}
}
