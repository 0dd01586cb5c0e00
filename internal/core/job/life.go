package job

import "github.com/huddle/huddle/internal/core/layout"

// A death is known in two stages. The news comes at once (watch_linux.go), while the
// rank's other threads may still run for a moment. The proof that they have stopped is
// the loss of its lock (process_linux.go), which may take as long as freeing its memory.
// Where the news fails to come, the proof stands for both.

// Gone reports whether a rank is known to have died. It costs one load.
func (j *Job) Gone(rank int) bool { return j.Header.Ranks[rank].Life.Load()&layout.Died != 0 }

// Ended reports whether it is also known that the rank will never write again.
func (j *Job) Ended(rank int) bool { return j.Header.Ranks[rank].Life.Load() == ended }

const ended = layout.Died | layout.Ended

// Probe is [Job.Ended] after asking the kernel. If the rank has ended, it lets everyone know.
func (j *Job) Probe(rank int) bool {
	if j.file != nil && rank != j.Rank && !j.Ended(rank) && !j.file.locked(rank) {
		j.Header.Ranks[rank].Life.Store(ended)
	}
	return j.Ended(rank)
}

// Exit marks a goroutine rank as dead, as the kernel would a process.
func (j *Job) Exit() {
	j.Header.Ranks[j.Rank].Life.Store(ended)
	j.EndTrace()
}

// OnDeath sets a function to call, on a goroutine of the job's, when there is news of a
// death. News can be missed, so a waiter must still look from time to time.
func (j *Job) OnDeath(f func()) { j.onDeath.Store(&f) }
