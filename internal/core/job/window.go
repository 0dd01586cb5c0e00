package job

import (
	"os"

	"github.com/huddle/huddle/internal/machine/region"
)

// A window is a range that several ranks give to their programs. Between processes it starts
// with a head of one page, in which byte number r is 1 while rank r has the window. A rank
// writes its own byte and then reads them all, so of two that leave at once, one sees that
// the other has left. Whoever finds only dead ranks' bytes set gives the pages back. For
// goroutine ranks the collector does all that.

// window returns the claim of n bytes in the window at off.
func (j *Job) window(off int64, n int) claim {
	head := int64(os.Getpagesize())
	if j.InProcess() {
		head = 0
	}
	return claim{Off: off, Len: head + int64(n), Head: head}
}

// NewWindow returns n > 0 zero bytes, and the offset at which peers can open them. Like
// Alloc, it adds a reference.
func (j *Job) NewWindow(n int) (mem []byte, off int64, err error) {
	if off, err = j.carveForProgram(int(max(j.window(0, n).Len, int64(n)))); err != nil {
		return nil, 0, err
	}
	mem, err = j.admit(j.window(off, n))
	if err == nil && j.InProcess() {
		region.NoteWindow(mem)
	}
	return mem, off, err
}

// OpenWindow returns this rank's view of a window. It is the same memory as the others'
// only if one of them still has theirs.
func (j *Job) OpenWindow(off int64, n int) ([]byte, error) {
	c := j.window(off, n)
	mem, err := j.Map(c.Off, int(c.Len)) // This checks off, which comes from a peer.
	if err != nil {
		j.giveUp(c)
		return nil, err
	}
	j.Unmap(mem)
	return j.admit(c)
}

// LeaveWindow says that this rank will not open a window. The pages go back once no other
// rank has it either.
func (j *Job) LeaveWindow(off int64, n int) { j.giveUp(j.window(off, n)) }

// setHolder writes this rank's byte, if c is a window's.
func (j *Job) setHolder(c claim, value byte) (err error) {
	if c.Head != 0 {
		_, err = j.file.mem.File().WriteAt([]byte{value}, c.Off+int64(j.Rank))
	}
	return err
}

// held reports whether c is of a window that a live rank has. In doubt, it is.
func (j *Job) held(c claim) bool {
	if c.Head == 0 {
		return false
	}
	holders := make([]byte, j.Size)
	if _, err := j.file.mem.File().ReadAt(holders, c.Off); err != nil {
		return true
	}
	for rank, holds := range holders {
		if holds != 0 && !j.Probe(rank) {
			return true
		}
	}
	return false
}
