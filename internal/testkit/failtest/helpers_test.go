//go:build linux && (amd64 || arm64)

package failtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/machine/race"
	"github.com/huddle/huddle/internal/testkit/ranktest"
	"github.com/huddle/huddle/internal/testkit/testexec"
)

// hang is how long a test waits for something that should take milliseconds.
const hang = time.Minute

func TestMain(m *testing.M) {
	if !ranktest.IsRank() {
		// Small chunks give small buffers many places to fail in.
		os.Setenv("HUDDLE_CHUNK", "4096")
		os.Setenv("HUDDLE_INLINE", "4096")
	}
	testexec.OverlapSleeps()
	os.Exit(runWithPoints(m))
}

// instrumented reports whether every instruction costs many times what it should.
func instrumented() bool { return race.Enabled || testexec.Emulator() != "" }

// scaled returns full, or brief where the tests must do less.
func scaled(full, brief int) int {
	if instrumented() || testing.Short() {
		return brief
	}
	return full
}

// repeats is scaled for a test that only does more of the same, which is left to the long run.
func repeats(long, brief int) int {
	if testexec.Long() {
		return scaled(long, brief)
	}
	return brief
}

// setting returns the number in an environment variable, or else usual.
func setting(t *testing.T, name string, usual int) int {
	text := os.Getenv(name)
	if text == "" {
		return usual
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		t.Fatalf("%s=%s is not a positive number", name, text)
	}
	return n
}

// want returns nil if err is an *Error of the given kind that blames ranks, unless
// that is nil, and has all the texts in it.
func want(err, kind error, ranks []int, texts ...string) error {
	e, ok := errors.AsType[*collective.Error](err)
	if !ok || !errors.Is(err, kind) {
		return fmt.Errorf("got %s, want an *Error that is %q", fmt.Sprint(err), kind.Error())
	}
	if ranks != nil && !slices.Equal(e.Ranks, ranks) {
		return fmt.Errorf("%q blames %v, want %v", e.Error(), e.Ranks, ranks)
	}
	return mentions(err, texts...)
}

func mentions(err error, texts ...string) error {
	for _, text := range texts {
		if got := fmt.Sprint(err); !strings.Contains(got, text) {
			return fmt.Errorf("got %q, want it to mention %q", got, text)
		}
	}
	return nil
}

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// eventually polls until ok is true, and fails only if it seems to hang.
func eventually(what string, ok func() bool) error {
	for start := time.Now(); !ok(); time.Sleep(200 * time.Microsecond) {
		if time.Since(start) > hang {
			return fmt.Errorf("still waiting for %s after %v", what, hang)
		}
	}
	return nil
}

// A tripwire is a context whose calls run f once, on reaching a failpoint.
type tripwire struct {
	context.Context
	left atomic.Int32
	f    func()
}

func trip(ctx context.Context, p failpoint.Point, f func()) *tripwire { return tripNth(ctx, p, 1, f) }

// tripNth lets the point pass n-1 times first.
func tripNth(ctx context.Context, p failpoint.Point, n int, f func()) *tripwire {
	w := &tripwire{f: f}
	w.left.Store(int32(n))
	w.Context = at(ctx, p, func() {
		if w.left.Add(-1) == 0 {
			f()
		}
	})
	return w
}

// spring calls f unless it has been called.
func (w *tripwire) spring() {
	if w.left.Swap(0) > 0 {
		w.f()
	}
}

// pending starts call, and returns once that has reached p, or ended.
func pending(ctx context.Context, p failpoint.Point, call func(context.Context) error) <-chan error {
	inside, result := make(chan struct{}), make(chan error, 1)
	w := trip(ctx, p, func() { close(inside) })
	go func() {
		result <- call(w)
		w.spring()
	}()
	<-inside
	return result
}

// expiring returns a context that expires when a call reaches p for the nth time.
func expiring(ctx context.Context, p failpoint.Point, n int) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	return tripNth(overdue{ctx}, p, n, func() { cancel(context.DeadlineExceeded) })
}

// An overdue context gives the cause of its end as its error.
type overdue struct{ context.Context }

func (o overdue) Err() error { return context.Cause(o.Context) }

// withTimeEnough is for what must be done within a real time limit. A stalled machine
// can miss any one limit, so it tries longer ones; a bug misses them all.
func withTimeEnough(t *testing.T, try func(limit time.Duration) error) {
	t.Helper()
	var err error
	for limit := 100 * time.Millisecond; limit < hang/4; limit *= 4 {
		if err = try(limit); err == nil {
			return
		}
	}
	t.Fatal(err)
}

// expired returns a context whose deadline has passed.
func expired(ctx context.Context) context.Context {
	ctx, cancel := context.WithDeadline(ctx, time.Unix(0, 0))
	cancel()
	return ctx
}

// bounded returns a context that ends if t hangs. It has no deadline, which would
// replace a Comm's timeout.
func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithCancelCause(t.Context())
	timer := time.AfterFunc(hang, func() { cancel(errors.New("the test has hung")) })
	t.Cleanup(func() { timer.Stop() })
	return ctx
}

// A maker returns all the Comms of a new job, which are closed when t ends.
type maker func(t testing.TB, size int) []*collective.Comm

func local(t testing.TB, size int) []*collective.Comm {
	comms, err := collective.Local(size)
	must(t, err)
	t.Cleanup(func() { closeAll(comms) })
	return comms
}

// joined makes ranks that work as processes do, on shared memory, but that all
// live in this one, where a test can order their calls.
func joined(t testing.TB, size int) []*collective.Comm {
	return joinedAs(t, collective.Config{Name: newName(), Size: size})
}

func newName() string { return "test-" + rand.Text()[:12] }

func joinedAs(t testing.TB, cfg collective.Config) []*collective.Comm {
	ctx, cancel := context.WithTimeout(t.Context(), hang)
	defer cancel()
	comms := make([]*collective.Comm, cfg.Size)
	t.Cleanup(func() { closeAll(comms) })
	must(t, together(cfg.Size, func(rank int) (err error) {
		cfg := cfg
		cfg.Rank = rank
		comms[rank], err = collective.Join(ctx, cfg)
		return err
	}))
	return comms
}

func closeAll(comms []*collective.Comm) {
	for _, c := range comms {
		c.Close()
	}
}

// onBoth runs test on ranks that share the heap, and on ranks that share a file.
func onBoth(t *testing.T, size int, test func(*testing.T, context.Context, []*collective.Comm)) {
	t.Parallel()
	for name, newJob := range map[string]maker{"local": local, "joined": joined} {
		t.Run(name, func(t *testing.T) { test(t, bounded(t), newJob(t, size)) })
	}
}

// together calls f for each rank at once.
func together(size int, f func(rank int) error) error {
	var wg sync.WaitGroup
	errs := make([]error, size)
	for rank := range size {
		wg.Go(func() {
			if err := f(rank); err != nil {
				errs[rank] = fmt.Errorf("rank %d: %w", rank, err)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func barrier(ctx context.Context, comms []*collective.Comm) error {
	return together(len(comms), func(rank int) error { return comms[rank].Barrier(ctx) })
}

// split returns each rank's part of a Split into groups of the given size.
func split(t testing.TB, ctx context.Context, comms []*collective.Comm, size int) []*collective.Comm {
	parts := make([]*collective.Comm, len(comms))
	t.Cleanup(func() { closeAll(parts) })
	must(t, together(len(comms), func(rank int) (err error) {
		parts[rank], err = comms[rank].Split(ctx, rank/size, 0)
		return err
	}))
	return parts
}

func recv(ctx context.Context, c *collective.Comm, from int) error {
	_, err := collective.Recv(ctx, c, make([]byte, 1), from, 0)
	return err
}

func send(ctx context.Context, c *collective.Comm, to int) error {
	return collective.Send(ctx, c, []byte{1}, to, 0)
}

func origins(c *collective.Comm) []int {
	list := make([]int, c.Size())
	for rank := range list {
		list[rank] = c.Origin(rank)
	}
	return list
}
