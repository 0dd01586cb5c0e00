package job

import (
	"encoding/binary"
	"io"
	"sync"
	"time"

	"github.com/huddle/huddle/internal/core/layout"
)

// A process rank writes each range that its program holds into a ledger in the job's file, so
// that the others can give the pages back if it dies. A ledger is a chain of pages, the newest
// first. An entry is not cleared when its range is freed: no offset is used twice, so to give
// a range up again is harmless.

// A claim is the range of an Alloc or a window.
type claim struct {
	Off, Len int64
	Head     int64 // the bytes at the start of a window that are not the program's
}

type ledgerPage struct {
	Older  int64 // the offset of the page before, or 0
	Claims [170]claim
}

const claimSize, ledgerPageSize = 24, 4096

// ledgers is what a rank knows of its own ledger, and has done about its peers'.
type ledgers struct {
	mu    sync.Mutex
	spare []int64 // the offsets of its entries that are free

	reaping    sync.Mutex // for what follows
	begin      sync.Once
	timer      *time.Timer
	pause      time.Duration
	closed     bool
	shrunkAway [layout.MaxRanks]bool // dead at a Shrink, so that its Allocs can go too
	reaped     [layout.MaxRanks]bool
}

// enter records that this rank holds c, and returns the offset of the entry.
func (j *Job) enter(c claim) (entry int64, err error) {
	l, file := &j.file.ledgers, j.file.mem.File()
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.spare) == 0 {
		newest := &j.Header.Ledgers[j.Rank]
		page, err := j.Carve(ledgerPageSize)
		if err == nil {
			err = binary.Write(io.NewOffsetWriter(file, page), binary.NativeEndian, newest.Load())
		}
		if err != nil {
			return 0, err
		}
		newest.Store(page)
		for i := range len(ledgerPage{}.Claims) {
			l.spare = append(l.spare, page+8+int64(i)*claimSize)
		}
	}
	entry = l.spare[len(l.spare)-1]
	if err = binary.Write(io.NewOffsetWriter(file, entry), binary.NativeEndian, c); err == nil {
		err = j.setHolder(c, 1)
	}
	if err == nil {
		l.spare = l.spare[:len(l.spare)-1]
	}
	return entry, err
}

// erase undoes enter.
func (j *Job) erase(c claim, entry int64) {
	_ = j.setHolder(c, 0) // If that fails, the window lasts until this rank ends.
	l := &j.file.ledgers
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spare = append(l.spare, entry)
}

// giveUp frees c's pages, unless it is a window that a live rank has. That rank may die, so
// this one then starts to look for deaths.
func (j *Job) giveUp(c claim) {
	if j.held(c) {
		j.file.ledgers.begin.Do(func() { go j.reap() })
		return
	}
	j.Release(c.Off, int(c.Len))
	j.Header.Frees.Add(1)
}

// Reclaim follows a Shrink. It frees the Allocs of the ranks that have died, now or as soon as
// they have ended. So whoever reads a peer's Alloc must then check that the peer is not [Job.Gone].
func (j *Job) Reclaim() {
	if j.InProcess() {
		return
	}
	l := &j.file.ledgers
	l.reaping.Lock()
	for rank := range j.Size {
		if j.Gone(rank) && !l.shrunkAway[rank] {
			l.shrunkAway[rank], l.reaped[rank] = true, false
		}
	}
	l.pause = 0
	l.reaping.Unlock()
	j.reap()
}

// reap gives up the claims of the ranks that have ended, and looks again less and less often.
func (j *Job) reap() {
	l := &j.file.ledgers
	l.reaping.Lock()
	defer l.reaping.Unlock()
	if l.closed {
		return
	}
	for rank := range j.Size {
		// Asking the kernel about every live rank would cost the job the cube of its size.
		if !l.reaped[rank] && j.Gone(rank) && j.Probe(rank) {
			j.giveUpLedger(rank, l.shrunkAway[rank])
			l.reaped[rank] = true
		}
	}
	l.pause = min(2*l.pause+5*time.Millisecond, time.Second)
	if l.timer == nil {
		l.timer = time.AfterFunc(l.pause, j.reap)
	}
	l.timer.Reset(l.pause)
}

// giveUpLedger gives up a dead rank's windows, and its Allocs if allocs is set.
func (j *Job) giveUpLedger(rank int, allocs bool) {
	var page ledgerPage
	for off := j.Header.Ledgers[rank].Load(); off != 0; off = page.Older {
		err := binary.Read(io.NewSectionReader(j.file.mem.File(), off, ledgerPageSize), binary.NativeEndian, &page)
		if err != nil || page.Older >= off { // It is damaged.
			return
		}
		for _, c := range page.Claims {
			if c.Len > 0 && (allocs || c.Head != 0) {
				j.giveUp(c)
			}
		}
	}
}

// close waits for reap, and stops it for good.
func (l *ledgers) close() {
	l.reaping.Lock()
	defer l.reaping.Unlock()
	l.closed = true
}
