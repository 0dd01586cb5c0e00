package shm_test

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/huddle/huddle/futex"
	"github.com/huddle/huddle/internal/testkit/testexec"
	"github.com/huddle/huddle/shm"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T) *shm.Memory {
	mem, err := shm.Create("test")
	check(t, err)
	t.Cleanup(func() { check(t, mem.Close()) })
	return mem
}

func mapped(t *testing.T, mem *shm.Memory, r shm.Range) []byte {
	b, err := mem.Map(r)
	check(t, err)
	t.Cleanup(func() { check(t, shm.Unmap(b)) })
	return b
}

func reserved(t *testing.T, mem *shm.Memory) int64 {
	info, err := mem.File().Stat()
	check(t, err)
	return info.Sys().(*syscall.Stat_t).Blocks * 512
}

// Two processes count together, meeting at a barrier that lives in the memory.
func TestAcrossProcesses(t *testing.T) {
	type page struct {
		barrier futex.Barrier
		count   atomic.Int64
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	first := shm.Range{Off: shm.First, Len: int64(unsafe.Sizeof(page{}))}
	var mem *shm.Memory
	var err error
	parent := os.Getenv("SHM_TEST_CHILD") == ""
	if parent {
		mem = create(t)
		_, err = mem.Carve(first.Len)
		check(t, err)
		child := testexec.Command(ctx, []string{"SHM_TEST_CHILD=1"}, testexec.Only(t)...)
		child.ExtraFiles, child.Stderr = []*os.File{mem.File()}, os.Stderr
		check(t, child.Start())
		defer func() { check(t, child.Wait()) }()
	} else {
		mem, err = shm.Open(os.NewFile(3, "shared"))
		check(t, err)
	}
	p := (*page)(unsafe.Pointer(&mapped(t, mem, first)[0]))
	var w futex.Waiter
	for round := range int64(20) {
		if parent == (round%2 == 0) {
			time.Sleep(3 * time.Millisecond) // long enough for the other to sleep
		}
		p.count.Add(1)
		check(t, p.barrier.Wait(ctx, &w, 2))
		if n := p.count.Load(); n < 2*(round+1) {
			t.Fatalf("round %d ended at a count of %d", round, n)
		}
	}
}

func TestRangesNeverOverlap(t *testing.T) {
	mem := create(t)
	ranges := make([]shm.Range, 64)
	var wg sync.WaitGroup
	for i := range ranges {
		wg.Go(func() {
			var err error
			if ranges[i], err = mem.Carve(int64(1 + 1000*i)); err == nil && i%2 == 0 {
				err = mem.Release(ranges[i])
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	for i, a := range ranges {
		for _, b := range ranges[:i] {
			if a.Off < b.Off+b.Len && b.Off < a.Off+a.Len {
				t.Fatalf("%v overlaps %v", a, b)
			}
		}
	}
}

func TestCarveReservesAndReleaseFrees(t *testing.T) {
	const n = 40 << 20
	mem := create(t)
	before := reserved(t, mem)
	r, err := mem.Carve(n)
	check(t, err)
	if grew := reserved(t, mem) - before; grew < n {
		t.Errorf("carving %d bytes reserved %d", n, grew)
	}
	b := mapped(t, mem, r)
	b[n-1] = 7
	check(t, mem.Release(r))
	if after := reserved(t, mem); after != before {
		t.Errorf("%d bytes are reserved, and %d were before", after, before)
	}
	if b[n-1] != 0 {
		t.Error("a released range does not read as zero")
	}
}

func TestCarveRefusesTooMuch(t *testing.T) {
	mem := create(t)
	for _, n := range []int64{0, -1, math.MaxInt64} {
		if _, err := mem.Carve(n); err == nil {
			t.Errorf("carved %d bytes", n)
		}
	}
	if _, err := mem.Carve(1 << 50); err == nil || !strings.Contains(err.Error(), "1125899906842624") {
		t.Errorf("the error does not give the bytes asked for: %v", err)
	}
	if r, err := mem.Carve(1); err != nil || r.Off != shm.First {
		t.Errorf("after the failures: %v, %v", r, err)
	}
}

func TestBadRangesAreRefused(t *testing.T) {
	mem := create(t)
	r, err := mem.Carve(100)
	check(t, err)
	b := mapped(t, mem, r)
	b[0] = 7
	for _, bad := range []shm.Range{
		{Off: 0, Len: 8}, {Off: -r.Off, Len: 8}, {Off: r.Off + 1, Len: 8}, {Off: r.Off, Len: 0}, {Off: r.Off, Len: -1},
		{Off: r.Off, Len: 1 << 20}, {Off: r.Off, Len: math.MaxInt64}, {Off: 1 << 62, Len: 8},
	} {
		if _, err := mem.Map(bad); err == nil {
			t.Errorf("mapped %v", bad)
		}
		if mem.Release(bad) == nil {
			t.Errorf("released %v", bad)
		}
	}
	if b[0] != 7 {
		t.Error("a good range lost its contents")
	}
}

func TestFileIsPrivateAndCannotShrink(t *testing.T) {
	f := create(t).File()
	info, err := f.Stat()
	check(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("mode %v", info.Mode())
	}
	if f.Truncate(0) == nil {
		t.Error("the file shrank")
	}

	path := filepath.Join(t.TempDir(), "plain")
	check(t, os.WriteFile(path, make([]byte, shm.First), 0o600))
	plain, err := os.OpenFile(path, os.O_RDWR, 0)
	check(t, err)
	if _, err := shm.Open(plain); err == nil {
		t.Error("opened a file that can shrink")
	}
}

// The kernel gives the addresses of a closed Memory to the next one.
func TestClosedMemoryLeavesOthersAlone(t *testing.T) {
	closed, err := shm.Create("closed")
	check(t, err)
	r, err := closed.Carve(1)
	check(t, err)
	check(t, closed.Close())
	next := create(t)

	_, carveErr := closed.Carve(1)
	_, mapErr := closed.Map(r)
	for call, err := range map[string]error{"Carve": carveErr, "Map": mapErr, "Release": closed.Release(r), "Close": closed.Close()} {
		if !errors.Is(err, os.ErrClosed) {
			t.Errorf("%s after Close: %v", call, err)
		}
	}
	if r, err := next.Carve(1); err != nil || r.Off != shm.First {
		t.Errorf("the next Memory's first range is %v, %v", r, err)
	}
}

func TestOpenRefusesNil(t *testing.T) {
	if _, err := shm.Open(nil); err == nil {
		t.Error("opened no file")
	}
}

func TestCloseBesideOtherCalls(t *testing.T) {
	for range 20 {
		mem, err := shm.Create("closing")
		check(t, err)
		carved, result := make(chan struct{}, 1), make(chan error)
		go func() {
			for {
				r, err := mem.Carve(1)
				if err == nil {
					err = mem.Release(r)
				}
				select {
				case carved <- struct{}{}:
				default:
				}
				if err != nil {
					result <- err
					return
				}
			}
		}()
		<-carved
		check(t, mem.Close())
		if err := <-result; !errors.Is(err, os.ErrClosed) {
			t.Fatal(err)
		}
	}
}
