package numatest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/internal/machine/host"
	"github.com/huddle/huddle/internal/run/bench"
	"github.com/huddle/huddle/internal/testkit/testexec"
	"github.com/huddle/huddle/launch"
)

const cpusPerNode = 4

func needGuest(t *testing.T) {
	if os.Getenv(guestVar) == "" {
		t.Skip("TestOnTwoNodes runs this on the emulated machine")
	}
}

func TestGuestJobs(t *testing.T) {
	needGuest(t)
	for _, size := range []int{2, 8} {
		t.Run(fmt.Sprint(size, " ranks"), func(t *testing.T) {
			if os.Getenv("HUDDLE_RANK") != "" {
				launch.Main(size, rank)
			}
			argv := testexec.Argv(testexec.Only(t)...)
			if err := launch.Run(t.Context(), launch.Options{Size: size, Bind: true}, argv[0], argv[1:]...); err != nil {
				t.Fatal(err)
			}
		})
	}
}

// rank checks the group of all ranks, and groups split from it that have half their members on each node.
func rank(ctx context.Context, world *collective.Comm) error {
	if crowd := (*engine.Comm)(world).Group().Plan.Crowd; crowd != 1 {
		return fmt.Errorf("the plan is for %d ranks on each CPU", crowd)
	}
	half, err := world.Split(ctx, world.Rank()%max(world.Size()/4, 1), -world.Rank())
	if err != nil {
		return err
	}
	defer half.Close()
	for _, c := range []*collective.Comm{world, half} {
		if err := errors.Join(checkResults(ctx, c), checkPlacement(c)); err != nil {
			return err
		}
	}
	return nil
}

func checkResults(ctx context.Context, c *collective.Comm) error {
	spec := bench.Spec{Samples: 1, Iterations: 1}
	for _, call := range []string{"allreduce", "broadcast", "alltoall"} {
		for _, bytes := range []int{64, 1 << 20} {
			k, err := bench.Sum(call, bytes).For(c.Size())
			if err != nil {
				return err
			}
			spec.Cases = append(spec.Cases, k)
		}
	}
	return spec.Measure(ctx, c, func(r bench.Row) error {
		if r.Wrong > 0 {
			return fmt.Errorf("%s of %d bytes on %d ranks has %d wrong elements", r.Call, r.Bytes, r.Ranks, r.Wrong)
		}
		return nil
	})
}

// checkPlacement requires this member's staging memory to lie on its node, but for the pages
// at either end, and each node to have at least 35% of the group's.
func checkPlacement(c *collective.Comm) error {
	g := (*engine.Comm)(c).Group()
	var all [2]int
	for member := range g.Size {
		pages, err := pagesByNode(unsafe.Slice(&g.BoardOf(member, 0)[0], g.Staging()))
		if err != nil {
			return err
		}
		if node := host.ThisCPU() / cpusPerNode; member == g.Rank && pages[1-node] > 2 {
			return fmt.Errorf("member %d of %d is on node %d, and the nodes have %v of its pages", member, g.Size, node, pages)
		}
		all[0], all[1] = all[0]+pages[0], all[1]+pages[1]
	}
	if 100*slices.Min(all[:]) < 35*(all[0]+all[1]) {
		return fmt.Errorf("the nodes have %v of the staging pages of %d members", all, g.Size)
	}
	if g.Rank == 0 {
		fmt.Printf("the nodes have %v of the staging pages of %d members\n", all, g.Size)
	}
	return nil
}

func pagesByNode(mem []byte) (pages [2]int, err error) {
	const nodeOfAddress = 3 // MPOL_F_NODE | MPOL_F_ADDR
	for page := range slices.Chunk(mem, os.Getpagesize()) {
		var node int32
		_, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&node)), 0, 0, uintptr(unsafe.Pointer(&page[0])), nodeOfAddress, 0)
		if errno != 0 {
			return pages, os.NewSyscallError("get_mempolicy", errno)
		}
		pages[node]++
	}
	return pages, nil
}

func TestGuestThreadMovesWithinItsNode(t *testing.T) {
	needGuest(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// The kernel may move the thread too, now and then. A blind choice would leave 4 times in 7.
	const tries = 40
	stayed, left := 0, 0
	for range tries {
		before := host.ThisCPU()
		if host.MoveThread(func(int) bool { return false }) && host.ThisCPU()/cpusPerNode == before/cpusPerNode {
			stayed++
		}
		node := host.ThisCPU() / cpusPerNode
		if host.MoveThread(func(cpu int) bool { return cpu/cpusPerNode == node }) && host.ThisCPU()/cpusPerNode != node {
			left++
		}
	}
	if min(stayed, left) < tries*4/5 {
		t.Errorf("in %d tries it stayed on its node %d times, and left a full one %d times", tries, stayed, left)
	}
}
