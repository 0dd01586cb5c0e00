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
	"github.com/huddle/huddle/internal/machine/region"
)

// Free returns at once, and the memory goes back when the calls that had begun, and may be
// using it, have ended. It outlasts three kinds of work, in this order, because each can begin
// the next:
//
//  1. Tasks, such as a Start, whose buffers are unknown. They call region.HoldAll.
//  2. The collective that each member of this process is in. A small one has no time for a
//     hold, so it only counts in run.edges, and Free takes the hold for it.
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
		r.AfterTasks(func() {
			defer r.Release()
			for p := range members.Range {
				if m := p.(weak.Pointer[member]).Value(); m != nil {
					m.box.Settle()
					m.holdForCall(mem)
				}
			}
		})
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

// kept is the freed regions that are held for a member's collective.
type kept struct {
	mu      sync.Mutex
	edges   uint32                  // during that collective
	uses    map[*region.Region]bool // where its buffers lie; nil until it has been seen asleep
	regions []*region.Region
	watched bool // by a goroutine, until there are none
}

// holdForCall holds mem for as long as m's current collective may be using it.
func (m *member) holdForCall(mem []byte) {
	k := &m.kept
	k.mu.Lock()
	defer k.mu.Unlock()
	if !m.releaseUnused() || k.uses != nil && !k.uses[region.Find(mem)] {
		return
	}
	k.regions = append(k.regions, region.Hold(mem))
	if !k.watched {
		k.watched = true
		go m.watchKept()
	}
}

// watchKept polls, so that a collective need tell nobody when it ends.
func (m *member) watchKept() {
	k := &m.kept
	for pause, again := 100*time.Microsecond, true; again; pause = min(2*pause, 10*time.Millisecond) {
		time.Sleep(pause)
		k.mu.Lock()
		m.releaseUnused()
		again = len(k.regions) > 0
		k.watched = again
		k.mu.Unlock()
	}
}

// releaseUnused releases the regions whose collective has ended, or has turned out not to use
// them. It reports whether m is in a collective. The caller holds m.kept.mu.
func (m *member) releaseUnused() bool {
	k := &m.kept
	if edges := m.edges.Load(); edges != k.edges {
		k.edges, k.uses = edges, nil
		k.release()
	}
	if k.edges%2 == 1 && k.uses == nil && m.g.IfAsleep(func() { k.uses = regionsOf(m.flow.Dst, m.flow.Src) }) {
		k.release()
	}
	return k.edges%2 == 1
}

// release releases the regions that are not in k.uses.
func (k *kept) release() {
	k.regions = slices.DeleteFunc(k.regions, func(r *region.Region) bool {
		if !k.uses[r] {
			r.Release()
		}
		return !k.uses[r]
	})
}

func regionsOf(buffers ...buffer.Buffer) map[*region.Region]bool {
	regions := map[*region.Region]bool{}
	for _, b := range buffers {
		for done := 0; done < b.Len(); {
			run := b.Next(done)
			regions[region.Find(run)] = true
			done += len(run)
		}
	}
	return regions
}
