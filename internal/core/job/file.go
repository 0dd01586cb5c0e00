package job

import (
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/host"
	"github.com/huddle/huddle/internal/machine/region"
	"github.com/huddle/huddle/shm"
)

// file is the Memory of process ranks.
type file struct {
	mem     *shm.Memory
	space   region.Space
	header  []byte
	lock    []byte // the mapping that holds this rank's lock
	unwatch func()
	ledgers ledgers
}

func (f *file) open(name string, rank, size int) (_ *Job, err error) {
	if f.header, err = f.mem.Map(shm.Range{Off: shm.First, Len: int64(layout.JobSize)}); err != nil {
		return nil, err
	}
	f.space = region.Forget(f.header)
	j := &Job{Memory: f, Name: name, Rank: rank, Size: size, Header: layout.At[layout.Job](f.header), file: f}
	j.Hold()
	return j, nil
}

func (f *file) close() {
	f.ledgers.close()
	if f.unwatch != nil {
		f.unwatch()
	}
	_, _ = shm.Unmap(f.header), shm.Unmap(f.lock) // Either may be nil.
	f.mem.Close()
}

func (f *file) Carve(n int) (int64, error) {
	r, err := f.mem.Carve(int64(n))
	return r.Off, err
}

func (f *file) Map(off int64, n int) ([]byte, error) {
	if err := host.CheckMapping(host.ForLibrary); err != nil {
		return nil, err
	}
	mem, err := f.mem.Map(shm.Range{Off: off, Len: int64(n)})
	region.Forget(mem) // The program never has it, so its calls need not look for it.
	return mem, err
}

// Unmap and Release fail only on a range that was never valid, and then there
// is nothing to give back.

func (f *file) Unmap(b []byte) {
	_ = shm.Unmap(b)
	host.Unmapped()
}

func (f *file) Release(off int64, n int) { _ = f.mem.Release(shm.Range{Off: off, Len: int64(n)}) }
