package region

import (
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"weak"
)

// heapWindows has the windows of goroutine ranks. They are the collector's to free, so they are
// no Regions, and a node may outlast its memory for a moment.
var heapWindows atomic.Pointer[node]

// NoteWindow makes [InWindow] know of mem, which is on the heap, for as long as that exists.
func NoteWindow(mem []byte) {
	leaf := &node{start: address(mem), end: address(mem) + uint64(len(mem)), priority: rand.Uint64(), alive: weak.Make(&mem[0])}
	mu.Lock()
	defer mu.Unlock()
	from := leaf.start // Any nodes in its way are of memory that has been collected.
	if stale := heapWindows.Load().find(from); stale != nil {
		from = stale.start
	}
	below, rest := heapWindows.Load().split(from)
	_, above := rest.split(leaf.end)
	heapWindows.Store(join(join(below, leaf), above))
	runtime.AddCleanup(&mem[0], forgetWindow, leaf.start)
}

func forgetWindow(start uint64) {
	mu.Lock()
	defer mu.Unlock()
	if n := heapWindows.Load().find(start); n != nil && n.alive.Value() == nil {
		heapWindows.Store(heapWindows.Load().replace(n.start, nil))
	}
}

// InWindow reports whether b is in a Shared region, or in a window of goroutine ranks.
func InWindow(b []byte) bool {
	_, isShared := Place(b)
	n := heapWindows.Load().find(address(b))
	return isShared || n != nil && len(b) > 0 && n.alive.Value() != nil
}
