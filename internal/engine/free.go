package engine

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/machine/buffer"
)

// Free returns at once, and the memory goes back when the calls that had begun, and may be
// using it, have ended. It outlasts three kinds of work, in this order, because each can begin
// the next:
//
//  1. Tasks, such as a Start, whose buffers are unknown. They call region.HoldAll.
//  2. The collective that each member of this process is in, unless that is asleep with other
//     buffers. A small one has no time for a hold, so it only counts in run.edges.
//  3. Messages, and others that know their buffer. They call region.Hold.

// Free frees a slice that Alloc or AllocShared returned to this rank. It works after Close.
func (c *Comm) Free(mem []byte) error {
	switch r := c.g.Job.Retire(mem); {
	case r == nil:
		const why = "the slice is not one that Alloc or AllocShared returned to this rank, or it has been freed already"
		return c.export(NewFailure("free", fmt.Errorf("%w: %s", fault.ErrInvalid, why)))
	case c.g.Job.InProcess():
		r.Free()
	default:
		r.AfterTasks(func() { afterCalls(mem, r.Release) })
	}
	return nil
}

// members has those of every job, since a buffer from one can go into a call of another.
var members sync.Map // of weak.Pointer[member]

// enlist makes Free heed m's calls.
func (m *member) enlist() {
	members.Store(weak.Make(m), nil)
	runtime.AddCleanup(m, func(p weak.Pointer[member]) { members.Delete(p) }, weak.Make(m))
}

// afterCalls calls then once no call that is now in progress can touch mem without a hold.
func afterCalls(mem []byte, then func()) {
	type call struct {
		*member
		began uint32
	}
	ended := func(c call) bool { return c.began%2 == 0 || c.edges.Load() != c.began || c.asleepWithout(mem) }
	var calls []call
	for p := range members.Range {
		if m := p.(weak.Pointer[member]).Value(); m != nil {
			m.box.Settle()
			calls = append(calls, call{m, m.edges.Load()})
		}
	}
	if calls = slices.DeleteFunc(calls, ended); len(calls) == 0 {
		then()
		return
	}
	go func() {
		for pause := 100 * time.Microsecond; len(calls) > 0; pause = min(2*pause, time.Second) {
			time.Sleep(pause)
			calls = slices.DeleteFunc(calls, ended)
		}
		then()
	}()
}

// asleepWithout reports whether a collective is asleep, and has no buffer in mem.
func (e *run) asleepWithout(mem []byte) (without bool) {
	e.g.IfAsleep(func() { without = !overlaps(e.flow.Dst, mem) && !overlaps(e.flow.Src, mem) })
	return without
}

func overlaps(b buffer.Buffer, mem []byte) bool {
	for done := 0; done < b.Len(); {
		run := b.Next(done)
		if buffer.Overlap(run, mem) {
			return true
		}
		done += len(run)
	}
	return false
}
