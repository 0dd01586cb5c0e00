//go:build linux && (amd64 || arm64)

package failtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

func TestQueuedStartsAllRun(t *testing.T) {
	onBoth(t, 2, func(t *testing.T, ctx context.Context, comms []*collective.Comm) {
		must(t, together(2, func(rank int) error {
			c, total := comms[rank], []int64{1}
			first, release := startBlocked(ctx, c)
			all := []*collective.Work{first}
			for i := range scaled(20000, 2000) {
				all = append(all, c.Start(ctx, func(ctx context.Context, c *collective.Comm) error {
					if total[0] != int64(i+1) {
						return fmt.Errorf("Start %d ran after %d others", i, total[0]-1)
					}
					total[0] += int64(rank)
					return collective.AllReduce(ctx, c, total, collective.Max)
				}))
			}
			release()
			return collective.WaitAll(all...)
		}))
	})
}

// locksOn counts the locks on a job's file. The kernel walks them all to take, test or drop one.
func locksOn(job string) (int, error) {
	var st unix.Stat_t
	path, errPath := memoryOf(os.Getpid(), job)
	locks, err := os.ReadFile("/proc/locks")
	err = errors.Join(err, errPath, unix.Stat(path, &st))
	return strings.Count(string(locks), fmt.Sprintf("%02x:%02x:%d ", unix.Major(st.Dev), unix.Minor(st.Dev), st.Ino)), err
}

// transfers counts this process's system calls that read or write.
func transfers() int64 { return (procBytes("io", "syscr:") + procBytes("io", "syscw:")) >> 10 }

func TestFreeingWindowsThatAPeerHolds(t *testing.T) {
	t.Parallel()
	succeed(t, ranktest.Start(t, 2, nil, named(func(ctx context.Context, c *collective.Comm, job string) (err error) {
		windows := make([][]byte, scaled(1200, 300))
		for i := range windows {
			if windows[i], err = collective.AllocShared[byte](ctx, c, large/len(windows)); err != nil {
				return err
			}
			windows[i][c.Rank()] = 1
		}
		// Reading a list that others change may count an entry again.
		if locks, err := locksOn(job); !errors.Is(err, os.ErrNotExist) && (err != nil || locks > 10*c.Size()) {
			return errors.Join(err, fmt.Errorf("the job's file has %d locks", locks))
		}
		for turn := range 2 {
			before := transfers()
			for i := 0; turn == c.Rank() && i < len(windows); i++ {
				if windows[i][0]+windows[i][1] != 2 {
					return fmt.Errorf("window %d has gone while a rank has it", i)
				}
				err = errors.Join(err, collective.Free(c, windows[i]))
			}
			if n := transfers() - before; n > 3*int64(len(windows)) {
				return fmt.Errorf("%d Frees read and wrote %d times", len(windows), n)
			}
			err = errors.Join(err, c.Barrier(ctx))
		}
		return errors.Join(err, awaitRelease(job))
	}))...)
}

// The Frees wait for the Starts, with no goroutine of their own to keep looking.
func TestFreesBehindStartsCostNothingMeanwhile(t *testing.T) {
	t.Parallel()
	succeed(t, ranktest.Start(t, 1, nil, named(func(ctx context.Context, c *collective.Comm, job string) error {
		const n = 1000
		var bufs [n][]byte
		for i := range bufs {
			bufs[i] = sharedOrFail(t, c, large/n)
		}
		last, release := startBlocked(ctx, c)
		before := runtime.NumGoroutine()
		for _, buf := range bufs {
			last = c.Start(ctx, func(context.Context, *collective.Comm) error { buf[0] = 1; return nil })
			must(t, collective.Free(c, buf))
		}
		if more := runtime.NumGoroutine() - before; more > n+10 || !holdsLarge(job) {
			return fmt.Errorf("%d Starts and Frees took %d goroutines, or the memory has gone", n, more)
		}
		release()
		return errors.Join(last.Wait(), awaitRelease(job))
	}))...)
}

// One goroutine watches the call, which keeps only the buffers that it has.
func TestFreesDuringACollectiveCostNothingMeanwhile(t *testing.T) {
	t.Parallel()
	succeed(t, ranktest.Start(t, 2, nil, named(func(ctx context.Context, c *collective.Comm, job string) error {
		const n = 1000
		if c.Rank() == 1 {
			dst := make([]byte, n)
			return errors.Join(recv(ctx, c, 0), collective.AllReduceMany(ctx, c, [][]byte{dst}, sum), c.Barrier(ctx))
		}
		used, unused := make([][]byte, n), sharedOrFail(t, c, 4*large)
		for i := range used {
			used[i] = sharedOrFail(t, c, 1)
		}
		before := runtime.NumGoroutine()
		// The first Free comes while the call is awake, and so may be using anything.
		awake := trip(ctx, failpoint.Posted, func() { must(t, collective.Free(c, unused)) })
		result := make(chan error, 1)
		go func() { result <- collective.AllReduceMany(awake, c, used, sum) }()
		must(t, awaitRelease(job))
		for _, buf := range used {
			must(t, collective.Free(c, buf))
		}
		if more := runtime.NumGoroutine() - before; more > 10 {
			return fmt.Errorf("%d Frees took %d goroutines", n, more)
		}
		return errors.Join(send(ctx, c, 1), <-result, c.Barrier(ctx))
	}))...)
}

// As under a framework's allocator, other goroutines free while the calls never let up.
func TestFreeBesideEndlessTraffic(t *testing.T) {
	t.Parallel()
	succeed(t, ranktest.Start(t, 2, nil, named(func(ctx context.Context, c *collective.Comm, job string) error {
		idle, err := c.Split(ctx, 0, 0)
		if err != nil {
			return err
		}
		defer idle.Close()
		bucket, err := filledAlloc(c, 1<<14)
		must(t, err)
		receiving := collective.StartRecv(ctx, c, sharedOrFail(t, c, 1), 1-c.Rank(), 0, nil)
		var blocked <-chan error
		if c.Rank() == 0 {
			blocked = pending(ctx, failpoint.Asleep, idle.Barrier)
		}
		var freeing sync.WaitGroup
		for range 3 {
			freeing.Go(func() {
				for range 2 {
					must(t, collective.Free(c, sharedOrFail(t, c, large)))
				}
			})
		}
		released := make(chan error, 1)
		go func() { freeing.Wait(); released <- awaitRelease(job) }()
		for done := []int{0}; done[0] == 0 && err == nil; {
			done[0] = len(released)
			err = errors.Join(collective.AllReduce(ctx, c, bucket, collective.Max), allAre(bucket, 1), collective.AllReduce(ctx, c, done, collective.Min))
		}
		if c.Rank() == 0 {
			err = errors.Join(err, <-blocked)
		} else {
			err = errors.Join(err, idle.Barrier(ctx))
		}
		return errors.Join(err, <-released, send(ctx, c, 1-c.Rank()), receiving.Wait())
	}))...)
}

// BenchmarkPending reports the time for each of n calls that are all pending or live at once,
// on two ranks in this process. Joined ranks map each Alloc and window, so theirs stop short
// of the limit that TestAllocLeavesMappingsOver tests.
func BenchmarkPending(b *testing.B) {
	nothing := func(context.Context, *collective.Comm) error { return nil }
	own := func(_ context.Context, c *collective.Comm) ([]byte, error) { return collective.Alloc[byte](c, 1) }
	window := func(ctx context.Context, c *collective.Comm) ([]byte, error) {
		return collective.AllocShared[byte](ctx, c, 1)
	}
	for _, work := range []struct {
		name     string
		allocate func(context.Context, *collective.Comm) ([]byte, error)
		start    ranktest.Func
	}{{"starts", nil, startBarrier}, {"allocs", own, nil}, {"windows", window, nil}, {"frees-behind-starts", own, nothing}} {
		for i, newJob := range []maker{local, joined} {
			sizes := []int{10000, 100000}
			if i == 1 && work.allocate != nil {
				sizes = []int{300, 10000, 30000}
			}
			for _, n := range sizes {
				b.Run(fmt.Sprintf("calls=%s/kind=%s/n=%d", work.name, []string{"local", "joined"}[i], n), func(b *testing.B) {
					comms := newJob(b, 2)
					for b.Loop() {
						must(b, together(2, func(rank int) error { return pile(b.Context(), comms[rank], n, work.allocate, work.start) }))
					}
					b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/op")
				})
			}
		}
	}
}

// pile makes n allocations, queues n Starts behind one that is blocked, and frees the
// allocations oldest first, rank 0 before rank 1. Either function may be nil.
func pile(ctx context.Context, c *collective.Comm, n int, allocate func(context.Context, *collective.Comm) ([]byte, error), start ranktest.Func) (err error) {
	bufs := make([][]byte, n)
	for i := 0; allocate != nil && i < n && err == nil; i++ {
		bufs[i], err = allocate(ctx, c)
	}
	if c.Rank() == 1 {
		err = errors.Join(err, recv(ctx, c, 0))
	}
	var last *collective.Work
	release := func() {}
	if start != nil {
		last, release = startBlocked(ctx, c)
	}
	for _, buf := range bufs {
		if start != nil {
			last = c.Start(ctx, start)
		}
		err = errors.Join(err, collective.Free(c, buf))
	}
	if c.Rank() == 0 {
		err = errors.Join(err, send(ctx, c, 1))
	}
	release()
	return errors.Join(err, collective.WaitAll(last), c.Barrier(ctx))
}
