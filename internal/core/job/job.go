// Package job is one rank's hold on its job: the memory that the ranks share,
// and the knowledge of which of them are alive.
//
// Process ranks share an shm.Memory. Goroutine ranks share the Go heap, where
// the collector and the race detector can see what they do.
package job

import (
	"sync"
	"sync/atomic"

	"github.com/huddle/huddle/futex"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/timeline"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/host"
	"github.com/huddle/huddle/internal/machine/memfd"
	"github.com/huddle/huddle/internal/machine/stopwatch"
)

// Memory hands out ranges that have the same offset for every rank.
type Memory interface {
	// Carve returns the offset of n new zero bytes.
	Carve(n int) (off int64, err error)
	// Map returns a range's bytes, which stay valid until Unmap.
	Map(off int64, n int) ([]byte, error)
	Unmap(b []byte)
	// Release frees a range, for all ranks.
	Release(off int64, n int)
}

// A Job is one rank's handle. Its groups and allocations each hold a reference,
// and the last to go closes it.
type Job struct {
	Memory
	Name   string
	Rank   int
	Size   int
	Header *layout.Job

	Recorder *timeline.Recorder // nil unless the job is traced
	trace    timeline.Target

	file *file // nil for goroutine ranks
	heap *heap // nil for process ranks

	together bool     // a peer may be in this process
	allocs   sync.Map // from sliceID to *region.Region: what the program has been given, and has not freed
	onDeath  atomic.Pointer[func()]
	refs     atomic.Int64

	stayUntil atomic.Int64 // Spread makes no move before this time
}

// InProcess reports whether the ranks are goroutines of this process.
func (j *Job) InProcess() bool { return j.heap != nil }

// Scope returns how the ranks must wait for each other.
func (j *Job) Scope() futex.Scope {
	if j.InProcess() {
		return futex.Goroutines
	}
	return futex.Processes
}

// Plan returns the sizes for a group of this job.
func (j *Job) Plan(size int) tune.Plan { return tune.For(j.Header, size, !j.InProcess()) }

// Hold adds a reference. The caller must already have one.
func (j *Job) Hold() { j.refs.Add(1) }

// Drop gives up a reference.
func (j *Job) Drop() {
	if j.refs.Add(-1) == 0 && j.file != nil {
		j.file.close()
	}
}

// NewGroup makes the block for a group of the given job ranks.
func (j *Job) NewGroup(origins []int) (layout.Handle, error) {
	shape := j.Plan(len(origins)).Shape
	off, err := j.Carve(shape.Len())
	if err != nil {
		return 0, err
	}
	mem, err := j.Map(off, shape.Len())
	if err != nil {
		j.Release(off, shape.Len())
		return 0, err
	}
	defer j.Unmap(mem)
	b := layout.View(mem, shape)
	b.Group.Magic = layout.Magic
	for member, origin := range origins {
		b.Group.Origins[member] = uint16(origin)
		for _, slots := range b.Slots {
			slots[member].Stamp.Store(uint32(j.Header.Tuning.FirstStep))
		}
	}
	return layout.NewHandle(off, len(origins)), nil
}

// Localize gives a range that no rank has used yet new pages, on the caller's NUMA node.
func (j *Job) Localize(off int64, n int) error {
	if !host.NUMA() || j.InProcess() { // NUMA goes first, so that no later call allocates to read the nodes.
		return nil
	}
	return memfd.Renew(j.file.mem.File(), off, int64(n))
}

// FreeGroup frees the block of a group that no rank will use again. It is harmless
// twice.
func (j *Job) FreeGroup(h layout.Handle) {
	if size := h.Size(); size >= 1 && size <= j.Size { // h may come from a peer.
		j.Release(h.Off(), j.Plan(size).Shape.Len())
	}
}

// found fills in the header of a new job, and makes its first group.
func (j *Job) found(tuning layout.Tuning) (err error) {
	h := j.Header
	h.Magic, h.Version, h.Size, h.Tuning = layout.Magic, layout.Version, int64(j.Size), tuning
	h.Founded = int64(stopwatch.Now())
	origins := make([]int, j.Size)
	for i := range origins {
		origins[i] = i
	}
	h.Root, err = j.NewGroup(origins)
	return err
}
