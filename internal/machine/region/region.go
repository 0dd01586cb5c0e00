// Package region lists the shared memory that this process has mapped for its program: every
// job's Allocs and windows, and package shm's mappings. A buffer from one job can go into a
// call of another, so the list belongs to the process.
//
// The list answers two questions. [Place] tells whether two buffers are the same memory,
// even in different processes. The holds in hold.go tell whether a mapping is still needed.
package region

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"unsafe"
)

// A Space is where one file, or one process's addresses, start among the places of the whole
// machine. It is random, so ranks need not agree on it. Two unrelated buffers of 1 GiB seem
// to overlap once in two billion pairs, which refuses a call and harms no result.
type Space uint64

// NewSpace returns a Space for a new file.
func NewSpace() Space { return Space(1 + rand.Uint64()>>2) }

// A Region is one mapping.
type Region struct {
	Mem    []byte
	File   Space
	Off    int64  // of Mem in the file
	Shared bool   // a program may have the same bytes at another address
	Free   func() // unmaps it, after the last [Region.Release]; nil if its maker does that

	born  uint64 // by the clock of hold.go
	holds atomic.Int64
}

var (
	private = NewSpace()

	mu      sync.Mutex // for changes to the list, and for hold.go
	list    atomic.Pointer[node]
	shared  int // how many regions in the list are Shared
	version atomic.Uint64
)

// Add lists r with one hold, which stands for the program's.
func (r *Region) Add() {
	r.holds.Store(1)
	mu.Lock()
	defer mu.Unlock()
	r.born = tick()
	start := address(r.Mem)
	r.publish(&node{start: start, end: start + uint64(len(r.Mem)), priority: rand.Uint64(), region: r}, 1)
}

// Forget takes a region that has no Free off the list, if mem is the whole of one. It returns
// that region's file.
func Forget(mem []byte) Space {
	if r := Find(mem); r != nil && r.Free == nil && len(r.Mem) == len(mem) && r.remove() {
		return r.File
	}
	return 0
}

// remove takes r off the list, and reports whether it was on it.
func (r *Region) remove() bool {
	mu.Lock()
	defer mu.Unlock()
	if Find(r.Mem) != r {
		return false
	}
	r.publish(nil, -1)
	return true
}

// publish puts leaf at r's address, which changes the number of regions by change.
func (r *Region) publish(leaf *node, change int) {
	list.Store(list.Load().replace(address(r.Mem), leaf))
	if r.Shared {
		shared += change
		version.Store(tick() * uint64(min(shared, 1)))
	}
}

// Version is 0 while no region is Shared. While it stays the same, so does the [Place] of
// every address. It costs one load.
func Version() uint64 { return version.Load() }

// Find returns the region that holds all of b, or nil.
func Find(b []byte) *Region {
	if n := list.Load().find(address(b)); n != nil && len(b) > 0 && uint64(len(b)) <= n.end-address(b) {
		return n.region
	}
	return nil
}

// Place numbers the first byte of b. Two buffers, in any processes, overlap if and only if
// their places do. If b is not in a Shared region, only this process has that place.
func Place(b []byte) (place uint64, isShared bool) {
	if Version() != 0 {
		if r := Find(b); r != nil && r.Shared {
			return uint64(r.File) + uint64(r.Off) + address(b) - address(r.Mem), true
		}
	}
	return uint64(private) + address(b), false
}

// Overlap reports whether a and b share a byte, even through different mappings.
func Overlap(a, b []byte) bool {
	x, y := address(a), address(b)
	if Version() != 0 {
		x, _ = Place(a)
		y, _ = Place(b)
	}
	return max(x, y) < min(x+uint64(len(a)), y+uint64(len(b)))
}

// address is sound because the number is only compared, and never turned back into a pointer.
func address(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }
