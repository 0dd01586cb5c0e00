package meet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/machine/stopwatch"
)

const (
	// Pauses between attempts while nobody answers at the address.
	firstPause, lastPause = 100 * time.Microsecond, 20 * time.Millisecond
	// Deadlines this close together count as the same one.
	sameDeadline = 20 * time.Millisecond
)

// errRetry means that there is no meeting to join yet, or not any more.
var errRetry = errors.New("nobody answers")

// Meet returns this rank's files once all cfg.Size ranks have met. The caller closes them.
//
// A failure of the meeting is an *Error. Other errors are local, such as an unusable Dir
// or an address that another user holds.
func Meet(ctx context.Context, cfg Config, create createFunc) ([]*os.File, error) {
	if len(cfg.Info) > MaxInfo {
		return nil, fmt.Errorf("%d bytes of info are more than %d", len(cfg.Info), MaxInfo)
	}
	cfg.begun = time.Now()
	if cfg.Timeout > 0 {
		cfg.idle = stopwatch.WithTimeout(ctx, cfg.Timeout)
		defer cfg.idle.Stop()
		ctx = cfg.idle
	}
	if ctx.Err() != nil {
		return nil, expired(ctx, cfg, newServer(cfg).absent())
	}
	if cfg.Size == 1 {
		return newServer(cfg).handOut(ctx, create)
	}
	if cfg.Dir != "" {
		if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
			return nil, fmt.Errorf("cannot make directory %s to meet in: %w", cfg.Dir, err)
		}
	}
	addr, err := resolve(cfg)
	if err != nil {
		return nil, err
	}
	defer addr.dir.Close()
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		files, err := attempt(ctx, cfg, addr, create)
		e, failed := errors.AsType[*Error](err)
		rejoin := cfg.Rejoin && failed && e.Kind == Lost && len(e.Absent) > 0
		if !rejoin && !errors.Is(err, errRetry) {
			return files, preferExpiry(ctx, cfg, err)
		}
		if !sleep(ctx, pause) {
			return nil, unanswered(ctx, cfg)
		}
	}
}

// attempt serves the meeting if the address is free, and otherwise visits it.
func attempt(ctx context.Context, cfg Config, addr *address, create createFunc) ([]*os.File, error) {
	l, err := addr.listen()
	if err == nil {
		return newServer(cfg).serve(ctx, l, create)
	}
	if !errors.Is(err, errTaken) {
		return nil, fmt.Errorf("cannot listen at %s: %w", addr, err)
	}
	c, err := addr.dial()
	if err != nil {
		return nil, fmt.Errorf("cannot connect to %s: %w", addr, err)
	}
	defer c.close()
	return visit(ctx, cfg, c)
}

// preferExpiry gives ranks with one deadline the same error, whichever of
// their timers fires first.
func preferExpiry(ctx context.Context, cfg Config, err error) error {
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Kind != Aborted || len(e.Absent) == 0 {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < sameDeadline {
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		return expired(ctx, cfg, e.Absent)
	}
	return err
}

func expired(ctx context.Context, cfg Config, absent []int) *Error {
	err := ctx.Err()
	if len(absent) > 0 {
		var advice string
		if errors.Is(err, context.DeadlineExceeded) {
			advice = fmt.Sprintf("; check that every rank starts, and joins under the name %q", cfg.Name)
		}
		waited := time.Since(cfg.begun).Round(time.Millisecond)
		err = fmt.Errorf("%s not arrived after %v: %w%s", fault.Have(absent), waited, err, advice)
	}
	return &Error{Kind: Expired, Ranks: absent, Absent: absent, Err: err}
}

// unanswered is the expiry of a rank that was never admitted, and so knows of
// nobody else.
func unanswered(ctx context.Context, cfg Config) *Error {
	e := expired(ctx, cfg, newServer(cfg).absent())
	e.Err = fmt.Errorf("no word from %s; the process that holds the job's name may be stopped: %w", fault.Names(e.Ranks), ctx.Err())
	return e
}

func lost(rank int, absent []int) *Error {
	return &Error{Kind: Lost, Ranks: []int{rank}, Absent: absent, Err: fmt.Errorf("rank %d died while the ranks were meeting", rank)}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
