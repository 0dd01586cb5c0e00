package job

import (
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/host"
	"github.com/huddle/huddle/internal/machine/region"
)

// A sliceID is how Free knows a slice. No later slice may have the same one while the program
// still holds the first. mapAnew sees to that, and on the heap the collector does.
type sliceID struct {
	address uintptr
	len     int
}

// Alloc returns n > 0 zero bytes that peers can reach. It adds a reference, and
// the caller must already have one.
func (j *Job) Alloc(n int) ([]byte, error) {
	off, err := j.carveForProgram(n)
	if err != nil {
		return nil, err
	}
	mem, err := j.admit(claim{Off: off, Len: int64(n)})
	if err == nil {
		mem[0] = 0 // A resident first page tells peers that their mapping is still of use.
	}
	return mem, err
}

func (j *Job) carveForProgram(n int) (int64, error) {
	// The Go runtime dies, rather than fails, when the heap cannot grow.
	if j.InProcess() && n >= 1<<20 {
		if err := host.CheckMemory(int64(n)); err != nil {
			return 0, err
		}
	}
	return j.Carve(n)
}

// admit maps a range for the program, or else gives it up.
func (j *Job) admit(c claim) ([]byte, error) {
	r, err := j.mapClaim(c)
	if err != nil {
		j.giveUp(c)
		return nil, err
	}
	j.allocs.Store(sliceID{buffer.Address(r.Mem), len(r.Mem)}, r)
	return r.Mem, nil
}

// mapClaim returns a region that holds a reference to j. For a goroutine rank it is not
// listed, since the collector keeps the memory for as long as a call has it.
func (j *Job) mapClaim(c claim) (r *region.Region, err error) {
	if j.InProcess() {
		r = &region.Region{Free: func() { j.giveUp(c) }}
		r.Mem, err = j.Map(c.Off, int(c.Len))
		return r, err
	}
	if err := host.CheckMapping(host.ForProgram); err != nil {
		return nil, err
	}
	r = &region.Region{File: j.file.space, Off: c.Off + c.Head, Shared: c.Head != 0}
	entry, err := j.enter(c)
	if err != nil {
		return nil, err
	}
	if r.Mem, err = j.file.mapAnew(r.Off, int(c.Len-c.Head)); err != nil {
		j.erase(c, entry)
		return nil, err
	}
	r.Free = func() {
		unmapAnew(r.Mem)
		host.Unmapped()
		j.erase(c, entry)
		j.giveUp(c)
		j.Drop()
	}
	j.Hold()
	r.Add()
	return r, nil
}

// Retire takes back what Alloc or a window gave the program, and returns its region, which is
// still mapped. It returns nil if b is no such slice. It needs no reference.
func (j *Job) Retire(b []byte) *region.Region {
	value, _ := j.allocs.LoadAndDelete(sliceID{buffer.Address(b), len(b)})
	r, _ := value.(*region.Region)
	return r
}

// Locate appends to refs where the runs of b lie in this job's Allocs. It fails if one lies
// outside them, or in a window, which is no one rank's to lend.
func (j *Job) Locate(refs []layout.Ref, b *buffer.Buffer) (_ []layout.Ref, ok bool) {
	first := len(refs)
	for rest, done := *b, 0; done < rest.Len(); {
		run := rest.Next(done)
		done += len(run)
		r := region.Find(run)
		if r == nil || r.Shared || r.File != j.file.space {
			return refs, false
		}
		off := int64(buffer.Address(run) - buffer.Address(r.Mem))
		if last := len(refs) - 1; last >= first && refs[last].Base == r.Off && refs[last].Off+refs[last].Len == off {
			refs[last].Len += int64(len(run))
		} else {
			refs = append(refs, layout.Ref{Base: r.Off, Size: int64(len(r.Mem)), Off: off, Len: int64(len(run))})
		}
	}
	return refs, true
}

// Exposed reports whether a peer could have the same memory as this rank.
func (j *Job) Exposed() bool { return j.together || region.Version() != 0 }

// Place returns where b lies, in terms that all ranks share: two buffers are the same memory
// if their extents overlap. The extent is zero if no peer can have b.
func (j *Job) Place(b []byte) layout.Extent {
	if lo, shared := region.Place(b); len(b) > 0 && (shared || j.together) {
		return layout.Extent{Lo: lo, Hi: lo + uint64(len(b))}
	}
	return layout.Extent{}
}
