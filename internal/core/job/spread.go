package job

import (
	"time"

	"github.com/huddle/huddle/internal/machine/host"
	"github.com/huddle/huddle/internal/machine/stopwatch"
)

const (
	// A move to an idle CPU is quick. One that takes a time slice has found other work there, and
	// done harm. So after a move that took n times quickMove, a rank stays n² times quickMove.
	quickMove = 10 * time.Microsecond
	// No stay is longer, and that of a rank which could not move is this long.
	longestStay = time.Second
)

// Spread notes which CPU this rank is on, and moves the calling thread if a peer has noted the same.
//
// Linux often wakes a sleeper on its waker's CPU, and then leaves the two to take turns there,
// for many milliseconds, beside an idle one. The notes are only hints: a stale one costs a move.
func (j *Job) Spread() {
	notes, here := j.Header.CPUs[:j.Size], host.ThisCPU()
	taken := func(cpu int) bool {
		for rank := range notes {
			if rank != j.Rank && int(notes[rank].Load()) == 1+cpu {
				return true
			}
		}
		return false
	}
	if start := stopwatch.Now(); int64(start) >= j.stayUntil.Load() && taken(here) {
		notes[j.Rank].Store(0) // The peer runs as soon as this thread has left, and must not follow it.
		stay := longestStay
		if host.MoveThread(taken) {
			took := min(stopwatch.Now()-start, longestStay)
			stay = min(took*took/quickMove, longestStay)
		}
		j.stayUntil.Store(int64(start + stay))
		here = host.ThisCPU()
	}
	notes[j.Rank].Store(int32(1 + here))
}

// overlap reports whether two of the ranks may run on one CPU.
func overlap(ranks []host.CPUs, all host.CPUs) bool {
	n := 0
	for _, rank := range ranks {
		n += len(rank.Allowed)
	}
	return n > len(all.Allowed)
}
