//go:build linux && (amd64 || arm64)

package failtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/testkit/ranktest"
	"github.com/huddle/huddle/internal/testkit/testexec"
)

func TestFreedSliceIsNeverALaterOne(t *testing.T) {
	onBoth(t, 1, func(t *testing.T, _ context.Context, comms []*collective.Comm) {
		c := comms[0]
		for _, n := range []int{1, 4096, 1 << 20} {
			var freed [][]byte
			for range 20 {
				buf, err := collective.Alloc[byte](c, n)
				must(t, err)
				for _, stale := range freed {
					must(t, want(collective.Free(c, stale), collective.ErrInvalid, nil, "freed already"))
				}
				buf[n-1] = 1
				must(t, collective.Free(c, buf))
				freed = append(freed, buf)
			}
		}
	})
}

func TestAllocLeavesMappingsOver(t *testing.T) {
	testexec.NeedLong(t)
	t.Parallel()
	text, err := os.ReadFile("/proc/sys/vm/max_map_count")
	must(t, err)
	limit, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if must(t, err); limit > 1<<17 || instrumented() {
		t.Skipf("making %d mappings would take too long", limit)
	}
	succeed(t, ranktest.Start(t, 2, nil, ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
		if c.Rank() == 1 {
			return shrinksTo(ctx, c, 0, 1)
		}
		// Most are the program's own, which cost no memory.
		for i := range limit * 3 / 4 {
			if _, err := unix.Mmap(-1, 0, 1, i%2*unix.PROT_READ, unix.MAP_ANON|unix.MAP_PRIVATE); err != nil {
				return err
			}
		}
		for {
			if _, err := collective.Alloc[byte](c, 1); err != nil {
				return errors.Join(mentions(err, "vm.max_map_count", strconv.Itoa(limit)), shrinksTo(ctx, c, 0, 1))
			}
		}
	}))...)
}

// mappedBytes returns how much of a job's memory this process has mapped.
func mappedBytes(job string) (n uint64) {
	maps, _ := os.ReadFile("/proc/self/maps") // Without it, the counts say so.
	for line := range strings.Lines(string(maps)) {
		var from, to uint64
		if _, err := fmt.Sscanf(line, "%x-%x", &from, &to); err == nil && strings.Contains(line, layout.FilePrefix+job) {
			n += to - from
		}
	}
	return n
}

func TestIdleCommUnmapsWhatPeersFree(t *testing.T) {
	t.Parallel()
	direct := path{part: 1 << 18, alloc: true}
	succeed(t, ranktest.Start(t, 2, nil, func(ctx context.Context, cfg collective.Config) error {
		return ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
			before := mappedBytes(cfg.Name)
			b, err := direct.buffers(c)
			if err != nil {
				return err
			}
			own := mappedBytes(cfg.Name)
			if err := allReduce.run(ctx, c, b, direct.part, 0); err != nil || mappedBytes(cfg.Name) <= own {
				return fmt.Errorf("the call mapped nothing, and returned %s", fmt.Sprint(err))
			}
			return errors.Join(c.Barrier(ctx), direct.free(c, b), eventually("the peer's buffers to be unmapped", func() bool { return mappedBytes(cfg.Name) == before }))
		})(ctx, cfg)
	})...)
}
