//go:build linux && (amd64 || arm64)

package failtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/ddp"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/collective/world"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/race"
	"github.com/huddle/huddle/internal/testkit/ranktest"
	"github.com/huddle/huddle/shm"
	"github.com/huddle/huddle/simd"
)

// sharedInts is enough for three ranks to have a part that takes several chunks.
const sharedInts = 3 * 4096

// usesSharedMemory checks calls on mem, which is sharedInts long and the same on every rank of
// c. Those that write a peer's buffer must change nothing, and the others must succeed.
func usesSharedMemory(ctx context.Context, c *collective.Comm, mem []int32) error {
	rank, size := c.Rank(), c.Size()
	for _, n := range []int{1, 200, sharedInts / 3} {
		own, next := mem[rank*n:][:n], mem[(rank+1)%size*n:][:n]
		copy(own, slices.Repeat([]int32{1}, n))
		if err := c.Barrier(ctx); err != nil {
			return err
		}
		private := make([]int32, n)
		for name, err := range map[string]error{
			"one buffer":         collective.AllReduce(ctx, c, mem[:n], sum),
			"one shared element": collective.AllReduce(ctx, c, mem[rank*(n-1):][:n], sum),
			"a peer's src":       collective.AllReduceTo(ctx, c, next, own, sum),
			"one piece":          collective.AllReduceMany(ctx, c, [][]int32{private, mem[n-1 : n], make([]int32, 1)}, sum),
		} {
			if err := errors.Join(want(err, collective.ErrInvalid, []int{rank}, "overlaps one of rank"), allAre(own, 1)); err != nil {
				return fmt.Errorf("%s of %d: %w", name, n, err)
			}
		}
		err := errors.Join(collective.AllReduceTo(ctx, c, private, mem[:n], sum), allAre(private, int32(size)), c.Barrier(ctx),
			collective.AllReduce(ctx, c, own, sum), allAre(own, int32(size)), c.Barrier(ctx))
		if err != nil {
			return fmt.Errorf("buffers of %d that are apart: %w", n, err)
		}
	}
	return nil
}

func TestWindowOfAnotherJob(t *testing.T) {
	t.Parallel()
	succeed(t, ranktest.Start(t, 3, nil, func(ctx context.Context, cfg collective.Config) error {
		return ranktest.Joined(func(ctx context.Context, first *collective.Comm) error {
			window, err := collective.AllocShared[int32](ctx, first, sharedInts)
			if err != nil {
				return err
			}
			cfg.Name += "-second"
			return ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
				// This one is at the same offset as the first, in a different file.
				twin, err := collective.AllocShared[int32](ctx, c, sharedInts)
				if err != nil {
					return err
				}
				apart := [][]int32{window, twin, make([]int32, sharedInts)}[c.Rank()]
				return errors.Join(collective.AllReduce(ctx, c, apart, sum), c.Barrier(ctx), usesSharedMemory(ctx, c, window))
			})(ctx, cfg)
		})(ctx, cfg)
	})...)
}

func TestRanksInOneProcessPassOneSlice(t *testing.T) {
	onBoth(t, 3, func(t *testing.T, ctx context.Context, comms []*collective.Comm) {
		fromAlloc, err := collective.Alloc[int32](comms[0], sharedInts)
		must(t, err)
		mems := [][]int32{fromAlloc, make([]int32, sharedInts)}
		if race.Enabled && strings.HasSuffix(t.Name(), "/joined") {
			mems = mems[:1] // The detector watches the heap, but cannot see joined ranks synchronise.
		}
		for _, mem := range mems {
			must(t, together(3, func(rank int) error { return usesSharedMemory(ctx, comms[rank], mem) }))
		}
		must(t, collective.Free(comms[0], fromAlloc))
	})
}

// Two ranks would copy the same bytes to one place, which is a data race.
func TestRanksInOneProcessShareADst(t *testing.T) {
	onBoth(t, 3, func(t *testing.T, ctx context.Context, comms []*collective.Comm) {
		for _, n := range []int{1, 3000} {
			all := make([]int32, 3*n)
			must(t, together(3, func(rank int) error {
				c, ones := comms[rank], slices.Repeat([]int32{1}, 3*n)
				kind, dst, src := collective.ErrInvalid, all, all[rank*n:][:n]
				if rank == 0 {
					kind, dst, src = collective.ErrMismatch, ones, ones[:n]
				}
				return errors.Join(
					want(collective.AllGather(ctx, c, all, ones[:n]), collective.ErrInvalid, []int{rank}, "give each rank its own"),
					want(collective.AllGather(ctx, c, dst, src), kind, nil),
					want(collective.Broadcast(ctx, c, dst, 0), kind, nil), allAre(all, 0))
			}))
		}
	})
}

// mapInts maps sharedInts elements of m, until the returned function is called.
func mapInts(m *shm.Memory, off int64) ([]int32, func() error, error) {
	mem, err := m.Map(shm.Range{Off: off, Len: 4 * sharedInts})
	return buffer.As[int32](mem), func() error { return shm.Unmap(mem) }, err
}

// openShm returns a Memory that all of c's ranks have, with room for one mapping each.
func openShm(ctx context.Context, c *collective.Comm) (m *shm.Memory, err error) {
	var where [2]int
	if c.Rank() == 0 {
		if m, err = shm.Create("test"); err != nil {
			return nil, err
		}
		_, err = m.Carve(int64(c.Size()) * 4 * sharedInts)
		where = [2]int{os.Getpid(), int(m.File().Fd())}
	}
	if err = errors.Join(err, collective.Broadcast(ctx, c, where[:], 0)); err != nil || c.Rank() == 0 {
		return m, err
	}
	f, err := os.OpenFile(fmt.Sprintf("/proc/%d/fd/%d", where[0], where[1]), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	return shm.Open(f)
}

func TestMappingsOfPackageShm(t *testing.T) {
	t.Parallel()
	ranktest.Each(t, 3, func(ctx context.Context, c *collective.Comm) error {
		m, err := openShm(ctx, c)
		if err != nil {
			return err
		}
		defer m.Close()
		// Buffers that have passed are remembered, and the next mapping usually gets the same address.
		own, unmap, err := mapInts(m, shm.First+int64(c.Rank())*4*sharedInts)
		if err != nil {
			return err
		}
		if err = errors.Join(collective.AllReduce(ctx, c, own[:1], sum), unmap()); err != nil {
			return err
		}
		mem, unmap, err := mapInts(m, shm.First)
		if err != nil {
			return err
		}
		return errors.Join(usesSharedMemory(ctx, c, mem), unmap())
	})
}

func TestOneRankPassesTwoMappingsOfOneRange(t *testing.T) {
	t.Parallel()
	ranktest.Each(t, 2, func(ctx context.Context, c *collective.Comm) error {
		kind, a, b := collective.ErrMismatch, make([]int32, sharedInts), make([]int32, sharedInts)
		if c.Rank() == 1 {
			m, err := shm.Create("test")
			if err != nil {
				return err
			}
			defer m.Close()
			_, err = m.Carve(4 * sharedInts)
			first, unmapFirst, errFirst := mapInts(m, shm.First)
			second, unmapSecond, errSecond := mapInts(m, shm.First)
			if err = errors.Join(err, errFirst, errSecond); err != nil {
				return err
			}
			defer func() { must(t, unmapFirst(), unmapSecond()) }()
			kind, a, b = collective.ErrInvalid, first, second
			if shm.Unmap(buffer.Bytes(a[:8:8])) == nil {
				return errors.New("a part of a mapping was unmapped")
			}
		}
		const text = "different mappings of the same memory"
		return errors.Join(
			want(collective.AllReduceTo(ctx, c, a[1:9], b[:8], sum), kind, []int{1}, text),
			want(collective.AllReduceTo(ctx, c, a[1:], b[:sharedInts-1], sum), kind, []int{1}, text),
			want(collective.AllReduceMany(ctx, c, [][]int32{a[:8], b[7:9]}, sum), kind, []int{1}, "buffers overlap"),
			collective.AllReduceTo(ctx, c, a[8:16], b[:8], sum))
	})
}

// The layers that look for overlaps themselves see through two mappings too.
func TestLayersRefuseTwoMappingsOfOneRange(t *testing.T) {
	m, err := shm.Create("test")
	must(t, err)
	_, err = m.Carve(4 * sharedInts)
	a, unmapA, errA := mapInts(m, shm.First)
	b, unmapB, errB := mapInts(m, shm.First)
	w, errWorld := world.New(2)
	must(t, err, errA, errB, errWorld)
	defer func() { must(t, w.Close(), unmapA(), unmapB(), m.Close()) }()

	ctx, g := bounded(t), tensor.NewGroup(tensor.Shared(local(t, 1)[0]))
	_, errSend := world.SendRecv(ctx, w, a[1:9], b[:8], 0, 1, 0)
	_, errReduce := world.AllReduce(ctx, w, [][]int32{a[:8], b[7:15]}, sum)
	_, errModel := ddp.New(ctx, g, tensor.Model{{Name: "w", Tensor: tensor.Of(a)}}, tensor.Model{{Name: "w", Tensor: tensor.Of(b)}}, ddp.Options{})
	must(t, mentions(errSend, "overlap"), mentions(errReduce, "overlap"), mentions(errModel, "shares memory"),
		mentions(g.AllReduce(ctx, sum, tensor.Of(a[:8]), tensor.Of(buffer.Bytes(b[7:9]))), "overlap"),
		mentions(simd.Reduce(sum, a[1:9], b[:8]), "overlap"), simd.Reduce(sum, a[8:16], b[:8]))
}
