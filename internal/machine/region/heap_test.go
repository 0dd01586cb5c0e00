package region

import (
	"runtime"
	"testing"
	"time"
)

func TestHeapWindowsLastAsLongAsTheirMemory(t *testing.T) {
	for i := range 100 {
		n := 1000 + i%3*50_000
		mem := make([]byte, n+2)
		NoteWindow(mem[1 : n+1])
		if runtime.GC(); !InWindow(mem[1:2]) || !InWindow(mem[n:n+1]) || InWindow(mem[:1]) || InWindow(mem[n+1:]) || InWindow(make([]byte, n)[1:]) {
			t.Fatalf("window %d is not known exactly", i)
		}
	}
	for end := time.Now().Add(time.Minute); heapWindows.Load() != nil; runtime.GC() {
		if time.Now().After(end) {
			t.Fatal("a window is still listed")
		}
	}
}
