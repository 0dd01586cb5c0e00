package collective_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/testkit/ranktest"
	"github.com/huddle/huddle/internal/testkit/testexec"
)

func TestBuffersBesideGuardPages(t *testing.T) {
	setChunk(t, 256)
	ranktest.Each(t, 3, func(ctx context.Context, c *collective.Comm) error {
		// Every other page is out of bounds.
		const buffers = 2 * mostPieces
		page := 2 * os.Getpagesize() // A scaled sum may need more than one.
		mem, err := unix.Mmap(-1, 0, (2*buffers+1)*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
		if err != nil {
			return err
		}
		defer unix.Munmap(mem) //nolint:errcheck // Nothing could be done about it.
		for i := range buffers {
			if err := unix.Mprotect(mem[(2*i+1)*page:][:page], unix.PROT_READ|unix.PROT_WRITE); err != nil {
				return err
			}
		}
		for seed, e := range []*elemKind{uint8Kind, bfloat16Kind, float32Kind, float64Kind} {
			for _, o := range collectiveOperations {
				for i, n := range []int{1, 67, 1201 / e.size, 67, 1201 / e.size} {
					tr, used := plainTrial(o, n, seed+i), 0
					if tr.Elem = e; o.takesScale() && e.get == nil {
						continue
					}
					tr.place = func(n int) []byte {
						used++
						room := mem[(2*used-1)*page:][:page]
						if i < 3 {
							return room[page-n:]
						}
						return room[:n]
					}
					if err := tr.run(ctx, c); err != nil {
						return err
					}
				}
			}
		}
		return nil
	})
}

// jobBytes returns how much memory the kernel has given to this process's job.
func jobBytes() (int64, error) {
	paths, err := filepath.Glob("/proc/self/fd/*")
	for _, path := range paths {
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "/memfd:"+layout.FilePrefix) {
			var st unix.Stat_t
			err := unix.Stat(path, &st)
			return st.Blocks * 512, err
		}
	}
	return 0, errors.Join(errors.New("the job's file is not open"), err)
}

func TestManyProcessesStayWithinTheStagingLimit(t *testing.T) {
	ranktest.Processes(t, fewer(64, 6), func(ctx context.Context, c *collective.Comm) error {
		size := c.Size()
		// Each rank stages more than the limit, so its lanes must be reused.
		if err := reduceAndExchange(ctx, c, 5<<20/4/size); err != nil {
			return err
		}
		used, err := jobBytes()
		if staged := c.Stats().Last.StagedBytes; err == nil && (staged <= stagingLimit || used == 0 || used > int64(size)*stagingLimit) {
			return fmt.Errorf("after staging %d bytes a rank, the job holds %d a rank", staged, used/int64(size))
		}
		return errors.Join(err, c.Barrier(ctx))
	})
}

func TestFreeAndCloseGiveMemoryBack(t *testing.T) {
	ranktest.Processes(t, 2, func(ctx context.Context, c *collective.Comm) error {
		// Between the barriers no rank allocates or frees.
		measure := func() (int64, error) {
			err := c.Barrier(ctx)
			n, statErr := jobBytes()
			return n, errors.Join(err, statErr, c.Barrier(ctx))
		}
		if err := plainTrial("AllReduce", 1<<20, 0).run(ctx, c); err != nil {
			return err
		}
		before, err := measure()
		if err != nil {
			return err
		}
		for range 5 {
			sub, err := c.Split(ctx, 0, 0)
			if err != nil {
				return err
			}
			tr := plainTrial("AllReduce", 1<<18, 0)
			tr.Shared = always
			if err := errors.Join(tr.run(ctx, sub), plainTrial("SendRecv", 1<<18, 1).run(ctx, sub), sub.Close()); err != nil {
				return err
			}
		}
		after, err := measure()
		if err == nil && after > before+256<<10 {
			return fmt.Errorf("the job has grown from %d to %d bytes", before, after)
		}
		return err
	})
}

// Each Alloc of a peer's takes a mapping, and by default a process may have 65,530.
func TestPeersAllocsDoNotUseUpTheMappings(t *testing.T) {
	testexec.NeedLong(t) // It makes hundreds of thousands of system calls.
	setChunk(t, 4096)    // With that set, a call on Allocs goes direct if it can.
	// reduce sums that many Allocs of each rank's in each of that many Comms.
	reduce := func(allocs, comms int, path string) ranktest.Func {
		return func(ctx context.Context, c *collective.Comm) (err error) {
			bufs := make([][]int32, allocs)
			for i := range bufs {
				if bufs[i], err = collective.Alloc[int32](c, 1); err != nil {
					return err
				}
			}
			for range comms {
				part, err := c.Split(ctx, 0, 0)
				if err != nil {
					return err
				}
				defer part.Close()
				for i, buf := range bufs {
					buf[0] = int32(i)
				}
				if err := collective.AllReduceMany(ctx, part, bufs, collective.Sum); err != nil {
					return err
				}
				for i, buf := range bufs {
					if buf[0] != int32(i*c.Size()) || part.Stats().Path != path {
						return fmt.Errorf("element %d is %d by the %s path, want %d by the %s", i, buf[0], part.Stats().Path, i*c.Size(), path)
					}
				}
			}
			return nil
		}
	}
	t.Run("in one call", func(t *testing.T) { ranktest.Processes(t, 10, reduce(2000, 1, "staged")) })
	t.Run("in many Comms", func(t *testing.T) { ranktest.Processes(t, 2, reduce(2000, 34, "direct")) })
	t.Run("counting Allocs, not pieces", func(t *testing.T) {
		ranktest.Processes(t, 10, func(ctx context.Context, c *collective.Comm) error {
			a, errA := collective.Alloc[int32](c, 1000)
			b, errB := collective.Alloc[int32](c, 1000)
			if err := errors.Join(errA, errB); err != nil {
				return err
			}
			var bufs [][]int32
			for i := range a {
				bufs = append(bufs, a[i:i+1], b[i:i+1])
			}
			err := collective.AllReduceMany(ctx, c, bufs, collective.Sum)
			return expectSlice(err, []string{c.Stats().Path}, "direct")
		})
	})
}
