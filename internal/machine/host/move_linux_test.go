package host

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

func none(int) bool { return false }

func myCPUs(t *testing.T) []int {
	cpus, err := ThreadCPUs(0)
	if err != nil {
		t.Error(err)
	}
	return cpus
}

func pin(t *testing.T, cpus ...int) {
	set := unix.NewCPUSet(maxCPUs)
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	if err := unix.SchedSetaffinityDynamic(0, set); err != nil {
		t.Fatal(err)
	}
}

// onOwnThread keeps the test on one thread, and returns that thread's CPUs.
func onOwnThread(t *testing.T) []int {
	runtime.LockOSThread()
	all := myCPUs(t)
	t.Cleanup(func() { pin(t, all...); runtime.UnlockOSThread() })
	if len(all) < 2 {
		t.Skip("this needs two CPUs")
	}
	return all
}

func TestMoveThreadMovesAndRestores(t *testing.T) {
	all := onOwnThread(t)
	// The kernel may move the thread too, now and then.
	const tries = 20
	moves := 0
	for range tries {
		before := ThisCPU()
		if MoveThread(none) && ThisCPU() != before {
			moves++
		}
		if got := myCPUs(t); !slices.Equal(got, all) {
			t.Fatalf("the mask was %v, and is %v", all, got)
		}
	}
	if moves < tries/2 {
		t.Errorf("it moved %d times in %d", moves, tries)
	}
	if n := testing.AllocsPerRun(3, func() { MoveThread(none) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
	if MoveThread(func(int) bool { return true }) {
		t.Error("it moved to a CPU that is taken")
	}
}

func TestMoveThreadNeverWidensAMask(t *testing.T) {
	all := onOwnThread(t)
	// The program pins the thread while it is choosing where to go, and it stays pinned.
	for _, taken := range []func(int) bool{func(int) bool { pin(t, all[0]); return false }, none} {
		if MoveThread(taken) || !slices.Equal(myCPUs(t), all[:1]) {
			t.Errorf("a thread that was pinned to CPU %d moved, or has %v", all[0], myCPUs(t))
		}
	}
}

// Goroutines change threads, and the runtime makes new ones, while others move.
func TestMovesLeaveNoThreadNarrowed(t *testing.T) {
	all := ReadCPUs().Allowed
	var movers, holders sync.WaitGroup
	var done atomic.Bool
	for range 3 {
		movers.Go(func() {
			for !done.Load() {
				MoveThread(none)
				runtime.Gosched()
			}
		})
	}
	release := make(chan struct{})
	for range 50 {
		seen := make(chan []int)
		holders.Go(func() {
			runtime.LockOSThread() // So the next needs another thread.
			defer runtime.UnlockOSThread()
			seen <- myCPUs(t)
			<-release
		})
		if thread, process := <-seen, ReadCPUs().Allowed; !slices.Equal(thread, all) || !slices.Equal(process, all) {
			t.Errorf("a thread has %v, and the process %v, not %v", thread, process, all)
		}
	}
	done.Store(true)
	close(release)
	movers.Wait()
	holders.Wait()
}
