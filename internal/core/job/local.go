package job

import (
	"runtime"
	"sync"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/buffer"
)

// Local returns the handles of a new job of goroutine ranks, each with one
// reference.
func Local(size int) ([]*Job, error) {
	tuning, err := tune.Read(min(runtime.GOMAXPROCS(0), runtime.NumCPU()))
	if err != nil {
		return nil, err
	}
	h := &heap{ranges: map[int64][]byte{}, loans: map[int64][]Loan{}}
	header := layout.At[layout.Job](buffer.Aligned(layout.JobSize))
	header.Unpinned = true
	jobs := make([]*Job, size)
	for rank := range jobs {
		jobs[rank] = &Job{Memory: h, Rank: rank, Size: size, Header: header, heap: h, together: true}
		jobs[rank].Hold()
	}
	if err := jobs[0].found(tuning); err != nil {
		return nil, err
	}
	return jobs, startTrace(jobs...)
}

// A Loan is the buffers of a rank's current call.
type Loan struct {
	Src, Dst buffer.Buffer
	_        [32]byte // keeps neighbours off each other's cache lines
}

// Loans returns a Loan for each member of a group. Goroutine ranks all get the
// same slice, which is how their buffers reach each other with the collector
// watching. A process rank gets its own, to fill from what its peers publish.
func (j *Job) Loans(group layout.Handle) []Loan {
	if j.heap == nil {
		return make([]Loan, group.Size())
	}
	j.heap.mu.Lock()
	defer j.heap.mu.Unlock()
	if j.heap.loans[group.Off()] == nil {
		j.heap.loans[group.Off()] = make([]Loan, group.Size())
	}
	return j.heap.loans[group.Off()]
}

// heap is the Memory of goroutine ranks. Its offsets are only names.
type heap struct {
	mu     sync.Mutex
	last   int64
	ranges map[int64][]byte
	loans  map[int64][]Loan
}

func (h *heap) Carve(n int) (int64, error) {
	b := buffer.Aligned(n)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last += 4096
	h.ranges[h.last] = b
	return h.last, nil
}

func (h *heap) Map(off int64, n int) ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if b := h.ranges[off]; len(b) == n {
		return b, nil
	}
	return nil, fault.Damaged("an offset names no range")
}

func (h *heap) Unmap([]byte) {}

func (h *heap) Release(off int64, _ int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.ranges, off)
	delete(h.loans, off)
}
