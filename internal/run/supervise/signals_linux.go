package supervise

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/huddle/huddle/internal/core/launchenv"
	"github.com/huddle/huddle/internal/machine/host"
	"golang.org/x/sys/unix"
)

// relayed are the signals that relay acts on, beside SIGHUP.
var relayed = []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP, unix.SIGCONT, unix.SIGWINCH}

// relay acts on a signal sent to this process.
func (a *attempt) relay(sig unix.Signal) {
	switch {
	case sig == unix.SIGUSR1, sig == unix.SIGUSR2:
		now := time.Now()
		for _, p := range a.ranks {
			for _, pid := range addressees(a.census.running(p.rank, now), sig, p.group, int(launchenv.ReadNote(a.notes, p.rank).PID)) {
				_ = unix.Kill(pid, sig) // fails only if it has ended
			}
		}
	case sig == unix.SIGWINCH:
		a.signalAll(sig)
	case sig == unix.SIGCONT:
		a.parking = nil
		a.signalAll(sig)
	case sig == unix.SIGTSTP:
		a.suspend(os.Getpid())
	case sig == unix.SIGINT && a.interrupt != nil: // the second Ctrl-C
		a.signalAll(unix.SIGKILL)
	default:
		a.end(&Failure{NoRank, statusSignal + int(sig), fmt.Errorf("the job was stopped by %s", signalName(sig))}, sig)
	}
}

// suspend stops the ranks, and then this process, given its pid, or its whole group, given 0.
func (a *attempt) suspend(pid int) {
	a.signalAll(unix.SIGTSTP)
	a.awaitBorrowersStop()
	a.takeBack()
	_ = unix.Kill(pid, unix.SIGSTOP) // a process may always signal itself
}

// addressees picks those of a rank's processes that a signal for its program is meant
// for. It would kill a wrapper or a child that does not expect it. So it goes to the
// process that has joined, or else to the outermost that catch it, or else to the first.
func addressees(members []host.Process, sig unix.Signal, first, joined int) (pids []int) {
	byPID := map[int]host.Process{}
	for _, m := range members {
		byPID[m.PID] = m
	}
	if _, ok := byPID[joined]; ok {
		return []int{joined}
	}
	for _, m := range members {
		above := byPID[m.Parent]
		for range members {
			if !above.Catches(int(sig)) {
				above = byPID[above.Parent]
			}
		}
		if m.Catches(int(sig)) && !above.Catches(int(sig)) {
			pids = append(pids, m.PID)
		}
	}
	if pids == nil && slices.ContainsFunc(members, func(m host.Process) bool { return m.PID == first }) {
		return []int{first}
	}
	return pids
}

// end stops the job for good, for a reason other than a rank's exit.
func (a *attempt) end(why *Failure, sig unix.Signal) {
	if a.interrupt == nil {
		a.interrupt = why
	}
	a.stop(sig)
}

// stop asks the ranks to end, once, and starts their period of grace.
func (a *attempt) stop(sig unix.Signal) {
	if a.stopping {
		return
	}
	a.stopping = true
	a.takeBack() // The monitor must not take sig for a key's.
	now := time.Now()
	for _, p := range a.ranks {
		p.wasEnding = p.ending()
		p.askToStop(now, sig)
	}
	if a.Grace >= 0 {
		a.graceOver = a.after(a.Grace)
	}
}

func (a *attempt) signalAll(sig unix.Signal) {
	now := time.Now()
	for _, p := range a.ranks {
		p.signal(now, sig)
	}
}
