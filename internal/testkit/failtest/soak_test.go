//go:build linux && (amd64 || arm64)

package failtest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// usage is what a process holds.
type usage struct{ heap, shared, mappings, descriptors, goroutines int64 }

// slack is how much usage may grow. None of it depends on the number of calls: a
// rank unmaps what its peers have freed in batches, and the runtime keeps what
// finished goroutines had.
var slack = usage{heap: 256 << 10, mappings: 16}

func (u usage) String() string {
	return fmt.Sprintf("heap %d KiB, shared %d KiB, %d mappings, %d descriptors, %d goroutines",
		u.heap>>10, u.shared>>10, u.mappings, u.descriptors, u.goroutines)
}

func (u usage) within(before usage) bool {
	return u.heap <= before.heap+slack.heap && u.shared <= before.shared && u.mappings <= before.mappings+slack.mappings &&
		u.descriptors <= before.descriptors && u.goroutines <= before.goroutines
}

// measure takes job to be empty for goroutine ranks.
func measure(job string) (u usage, err error) {
	if job != "" {
		u.shared, err = sharedBytes(job)
	}
	maps, mapsErr := os.ReadFile("/proc/self/maps")
	fds, fdsErr := os.ReadDir("/proc/self/fd")
	u.mappings, u.descriptors = int64(strings.Count(string(maps), layout.FilePrefix)), int64(len(fds))
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // for what the first has finalized
	runtime.ReadMemStats(&stats)
	u.heap, u.goroutines = int64(stats.HeapAlloc), int64(runtime.NumGoroutine())
	return u, errors.Join(err, mapsErr, fdsErr)
}

// TestSoak makes HUDDLE_TEST_CALLS mixed calls on each rank.
func TestSoak(t *testing.T) {
	t.Parallel()
	calls := setting(t, "HUDDLE_TEST_CALLS", repeats(30_000, 3_000))
	limit := ranktest.Limit + time.Duration(calls)*time.Millisecond
	run := func(t *testing.T, processes int, main mainFunc) {
		ranks := ranktest.StartFor(t, limit, processes, nil, main)
		succeed(t, ranks...)
		if report, _, _ := strings.Cut(ranks[0].Output(), "\n\n"); os.Getenv("HUDDLE_TEST_CALLS") != "" {
			fmt.Printf("%s: %s\n", t.Name(), report)
		}
	}
	t.Run("processes", func(t *testing.T) {
		run(t, 2, func(ctx context.Context, cfg collective.Config) error {
			return ranktest.Joined(func(ctx context.Context, c *collective.Comm) error { return soak(ctx, c, cfg.Name, calls) })(ctx, cfg)
		})
	})
	t.Run("goroutines", func(t *testing.T) {
		run(t, 1, func(ctx context.Context, _ collective.Config) error {
			return collective.Run(ctx, 2, func(ctx context.Context, c *collective.Comm) error { return soak(ctx, c, "", calls) })
		})
	})
}

func soak(ctx context.Context, c *collective.Comm, job string, calls int) (err error) {
	m := &mixer{ctx: ctx, c: c, random: rand.New(rand.NewPCG(1, 2))}
	m.plain, _ = staged.buffers(c)
	if m.alloc, err = direct.buffers(c); err != nil {
		return err
	}
	// after makes n calls, and then measures while the other rank keeps still.
	after := func(n int, settled func(usage) bool) (u usage, err error) {
		for end := m.calls + n; m.calls < end && err == nil; {
			err = m.act()
		}
		if err == nil {
			err = c.Barrier(ctx)
		}
		// Goroutines that have finished their work may not have ended yet.
		for tries := 0; err == nil && tries < 100 && (tries == 0 || !settled(u)); tries++ {
			time.Sleep(10 * time.Millisecond)
			u, err = measure(job)
		}
		return u, errors.Join(err, c.Barrier(ctx))
	}
	before, err := after(1000, func(usage) bool { return true })
	if err != nil {
		return err
	}
	now, err := after(calls, func(u usage) bool { return u.within(before) })
	if c.Rank() == 0 {
		fmt.Printf("%d calls on each of %d ranks\nbefore: %v\nafter:  %v\n\n", calls, c.Size(), before, now)
	}
	if err == nil && !now.within(before) {
		err = fmt.Errorf("usage grew from %v to %v", before, now)
	}
	return err
}

// A mixer makes checked calls. Every rank has the same random numbers.
type mixer struct {
	ctx          context.Context
	c            *collective.Comm
	random       *rand.Rand
	plain, alloc buffers
	calls        int
}

func (m *mixer) call(c *collective.Comm, op operation, b buffers, part int) error {
	m.calls++
	return op.run(m.ctx, c, b, part, m.calls)
}

func (m *mixer) act() error {
	op, c := collectives[m.random.IntN(len(collectives))], m.c
	switch n := m.random.IntN(400); {
	case n < 2:
		m.calls += 2
		child, err := c.Split(m.ctx, 0, -c.Rank())
		if err != nil {
			return err
		}
		return errors.Join(m.call(child, op, m.alloc, direct.part), m.call(child, ringOp, m.plain, 1), child.Close())
	case n < 6:
		m.calls += 4
		b, err := direct.buffers(c)
		if err != nil {
			return err
		}
		return errors.Join(m.call(c, op, b, direct.part), direct.free(c, b))
	case n < 8:
		m.calls++
		return want(collective.AllReduce(m.ctx, c, m.plain.src[:c.Rank()], sum), collective.ErrMismatch, nil)
	case n < 12:
		m.calls += 2
		// This is too long to go whole, so StartSend has to wait in the background.
		sending := collective.StartSend(m.ctx, c, make([]byte, 100<<10), 1-c.Rank(), 9)
		_, err := collective.Recv(m.ctx, c, make([]byte, 100<<10), collective.AnySource, 9)
		return errors.Join(err, sending.Wait())
	case n < 36:
		return c.Start(m.ctx, func(_ context.Context, c *collective.Comm) error { return m.call(c, op, m.plain, inline.part) }).Wait()
	case n < 60:
		return m.call(c, op, m.plain, 600)
	case n < 72:
		return m.call(c, op, m.plain, onePiece.part)
	case n < 96:
		return m.call(c, op, m.alloc, 100)
	case n < 180:
		return m.call(c, ringOp, m.plain, 1+n%16)
	}
	return m.call(c, op, m.plain, inline.part)
}
