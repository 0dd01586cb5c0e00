package world

import (
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/huddle/huddle/collective"
)

// combining has the goroutines that may be inside a caller's combine function. For each it lists the
// Worlds whose turn cannot end before that returns. combine gets no context that could carry them.
var combining = struct {
	sync.Mutex
	worlds map[string][]*World
}{worlds: map[string][]*World{}}

// waitingForCaller returns the Worlds that are waiting for the calling goroutine's combine function.
func waitingForCaller() []*World {
	combining.Lock()
	defer combining.Unlock()
	if len(combining.worlds) == 0 {
		return nil
	}
	return combining.worlds[goroutine()]
}

// withCombine returns do, for a call on w that runs the caller's function.
func withCombine[T any](w *World, do part[T]) part[T] {
	worlds := append(slices.Clip(waitingForCaller()), w)
	return func(c *collective.Comm, dst []T) error {
		id := goroutine()
		combining.Lock()
		combining.worlds[id] = worlds
		combining.Unlock()
		defer func() {
			combining.Lock()
			defer combining.Unlock()
			delete(combining.worlds, id)
		}()
		return do(c, dst)
	}
}

// goroutine returns the calling goroutine's number. Its stack trace begins "goroutine 7 [running]".
func goroutine() string {
	var trace [32]byte
	return strings.Fields(string(trace[:runtime.Stack(trace[:], false)]))[1]
}
