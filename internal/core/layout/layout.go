// Package layout is the format of a job's shared memory, and nothing else.
//
// The memory is not stored, so the format may change freely, but every change
// must raise [Version]: ranks with different versions refuse each other.
//
// It holds four kinds of range. The [Job] comes first, at shm.First. Each Comm
// has a [Block]. Each pair of ranks that has used messages has a [Link]. The
// rest is memory from Alloc. Words that different ranks write are kept 128
// bytes apart, because CPUs fetch cache lines in pairs.
package layout

import (
	"sync/atomic"

	"github.com/huddle/huddle/futex"
	"github.com/huddle/huddle/internal/machine/cpu"
)

const (
	// Magic marks a Job and a Group as initialised.
	Magic = 0x6c646468 // "hddl"
	// Version is the version of this format and of the protocol that runs on it.
	Version = 5
	// FilePrefix, followed by the job's name, is the name of its memfd.
	FilePrefix = "huddle:"
	// MaxRanks is the size of the largest job.
	MaxRanks = 512

	spacing = 128
)

// Job is what all of a job's groups have in common.
type Job struct {
	Magic, Version uint32
	Size           int64
	Root           Handle // the group of all ranks
	Founded        int64  // when, by stopwatch.Now
	Tuning         Tuning
	Metered        uint32 // not 0 if a CPU quota is too small for the ranks

	// Alarm is a futex that stays 0. The kernel wakes one of its waiters when a rank
	// dies. Announced counts the deaths for which the others have been woken too.
	Alarm, Announced atomic.Uint32
	Frees            atomic.Uint32 // changes after a rank has freed memory that peers may have mapped
	Merged           atomic.Uint32 // a rank has taken it on to write the trace
	_                [spacing - 116]byte

	// Revoked logs the groups that are being shrunk, so that groups split from
	// them can notice. Revocations changes after each new entry.
	Revocations, NextRevoked atomic.Uint32
	Revoked                  [255]atomic.Uint64

	Ranks    [MaxRanks]Rank
	Requests [MaxRanks]Requests

	Together bool                   // some of the ranks are in one process
	Ledgers  [MaxRanks]atomic.Int64 // the newest page of each rank's list of Allocs and windows, or 0

	Unpinned bool                   // two of the ranks may run on one CPU
	CPUs     [MaxRanks]atomic.Int32 // 1 + the CPU on which each rank last seemed to have company, or 0
}

// Tuning is what the ranks agree on at Join, to derive the same sizes from.
type Tuning struct {
	CPUs      int64 // usable by the ranks together
	L1, L2    int64 // bytes of data cache per core
	Chunk     int64 // the user's choice, or 0
	Inline    int64 // the user's choice, or -1
	FirstStep int64 // where step counters start; tests move it next to a wrap
	Copies    uint8 // a bit for each cpu.Method that recipes may use
	Pinned    bool  // the user has chosen Recipe
	Recipe    Recipe
}

// Recipe has the fields of package tune's.
type Recipe struct {
	Direct         bool
	Copy           cpu.Method
	Weave          bool
	WriteBack      bool
	Chunk          int32
	Ahead, Threads uint8
}

// Rank is one process or goroutine of the job.
type Rank struct {
	Life atomic.Uint32 // a robust futex: the ID of one of its threads, or the bits below
	Done atomic.Uint32 // it will add nothing to the trace
	// Groups lists its open groups, as far as they fit, for huddle top and huddle inspect.
	Groups [63]atomic.Uint64
}

// The bits of Rank.Life.
const (
	Died  = 1 << 30 // FUTEX_OWNER_DIED: its threads are being killed
	Ended = 1 << 31 // none of them will run again
)

// A Handle names a group: the offset of its block, which is a multiple of 4096
// and never reused, plus its size.
type Handle uint64

// NewHandle returns the handle of the group whose block is at off.
func NewHandle(off int64, size int) Handle { return Handle(off) | Handle(size) }

// Off returns the offset of the group's block.
func (h Handle) Off() int64 { return int64(h &^ 4095) }

// Size returns the number of the group's members.
func (h Handle) Size() int { return int(h & 4095) }

// GroupID returns a small number for a group: 0 for the first.
func (j *Job) GroupID(h Handle) int64 { return (h.Off() - j.Root.Off()) >> 12 }

// Group is the head of a block.
type Group struct {
	Magic     uint32
	Broken    atomic.Uint32 // 0, or 1 + the member whose Cause says why
	Successor atomic.Uint64 // the Handle of the group that Shrink made
	_         [spacing - 16]byte

	Bell futex.Bell // for steps and for Shrink
	_    [spacing - 4]byte

	NextProbe atomic.Uint32 // whose liveness to check next
	Released  atomic.Uint32 // members that will never touch the block again
	_         [spacing - 8]byte

	Origins [MaxRanks]uint16 // each member's rank in the job
}

// Member is one rank's state in a group.
type Member struct {
	Closed   atomic.Uint32 // 0, Left or LeftAfterDeath
	Released atomic.Uint32
	Shrink   atomic.Uint32 // 0, Shrinking or Moved
	Claimed  atomic.Uint32 // its place in the successor is taken, by itself or for it
	Opened   atomic.Uint32 // it has opened a group that its members are forming alone
	Mail     futex.Bell    // for messages, and for room to send them
	_        [spacing - 24]byte

	Busy    atomic.Uint32 // 1 while it touches its peers' buffers
	Strides atomic.Uint32 // changes as it gets through them
	Writing atomic.Uint32 // like Busy, for messages, which run beside collectives
	_       [spacing - 12]byte
	Meter   Meter
	Trace   Trace
	Cause   Cause
}

// The values of Member.Closed.
const (
	Left           = 1 + iota
	LeftAfterDeath // another member had died, which is probably why it left
)

// The values of Member.Shrink.
const (
	Shrinking = 1 + iota // it has arrived in Shrink
	Moved                // it has opened the successor
)

// Cause says why a member broke its group.
type Cause struct {
	Lost, Aborted bool
	Len           uint16
	Ranks         [MaxRanks / 8]byte // a bit for each one at fault
	Text          [956]byte
}
