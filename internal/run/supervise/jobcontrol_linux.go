package supervise

import (
	"fmt"
	"slices"
	"time"

	"github.com/huddle/huddle/internal/machine/host"
	"golang.org/x/sys/unix"
)

const (
	// searchEvery is the pause between searches for a stopped process that is no child of
	// the launcher's, and whose stop is therefore not announced.
	searchEvery = time.Second
	// ownSignalDelay is how long a signal that the launcher sends itself may take.
	ownSignalDelay = 2 * time.Second
	// stopDelay is how long a rank that has the terminal may take to stop. It may never.
	stopDelay = 2 * time.Second
)

// stop says that the kernel has stopped a process of a rank.
type stop struct {
	rank, group int
	sig         unix.Signal
}

// stopped acts on a stop that is the terminal's doing.
func (a *attempt) stopped(s stop) {
	switch t := &a.terminal; {
	case t.file == nil:
	case s.sig == unix.SIGTSTP && s.group == t.group:
		a.passUp(unix.SIGTSTP)
	case s.sig != unix.SIGTTIN && s.sig != unix.SIGTTOU:
	case a.hasTerminal():
		a.lend(s)
	case a.parking == nil && !a.stopping:
		a.park(s.rank)
	}
}

func (a *attempt) searchForStops() {
	now := time.Now()
	for _, p := range a.ranks {
		for _, m := range a.census.running(p.rank, now) {
			if m.StoppedBy != 0 && m.StoppedBy != int(unix.SIGTSTP) {
				a.stopped(stop{p.rank, m.Group, unix.Signal(m.StoppedBy)})
				break
			}
		}
	}
}

// hasTerminal reports whether the job is in the foreground. A borrower may have passed
// the terminal on to a group of its own, which may have ended.
func (a *attempt) hasTerminal() bool {
	t := &a.terminal
	switch group := t.foreground(); {
	case group == unix.Getpgrp():
		return true
	case t.group == 0 || group == 0:
		return false
	default:
		return group == t.group || unix.Kill(-group, 0) != nil || slices.Contains(groups(a.census.running(t.rank, time.Now())), group)
	}
}

func (a *attempt) lend(s stop) {
	a.passUp(0)
	a.console.lent.Store(true)
	if err := a.terminal.lend(s.rank, s.group); err != nil && unix.Kill(-s.group, 0) == nil {
		err = fmt.Errorf("cannot let rank %d use the terminal: %w; give it its input from a file or a pipe", s.rank, err)
		a.end(&Failure{s.rank, StatusFailed, err}, unix.SIGTERM)
		return
	}
	for _, out := range a.ranks[s.rank].streams {
		go out.hurry() // A prompt may be held back, and the writing may block.
	}
	_ = unix.Kill(-s.group, unix.SIGCONT) // fails only if nobody is left to signal
}

// takeBack ends any loan of the terminal, and returns what the monitor has got.
func (a *attempt) takeBack() unix.Signal {
	t := &a.terminal
	if t.group == 0 {
		return 0
	}
	if a.hasTerminal() {
		_ = t.setForeground(unix.Getpgrp()) // fails only once it has hung up
	}
	a.console.lent.Store(false)
	_ = t.endMonitor() // It is closed once.
	sig := <-t.heard
	t.group, t.heard = 0, nil
	return sig
}

// awaitBorrowersStop follows a SIGTSTP, while the rank still has the terminal. An editor puts
// the modes back before it stops, and until then a read would take what is typed for the shell.
func (a *attempt) awaitBorrowersStop() {
	t := &a.terminal
	runs := func(m host.Process) bool { return m.Group == t.group && m.PID != t.monitor && !threadsStopped(m.PID) }
	for start := a.clock.Now(); t.group != 0 && a.clock.Now()-start < stopDelay; time.Sleep(sweepEvery) {
		if !slices.ContainsFunc(a.census.running(t.rank, time.Now()), runs) {
			return
		}
	}
}

// passUp takes the terminal back. If a key's signal has gone to the borrower, which is sig
// or what the monitor has got, it gives that to the launcher's group too and acts on it. That
// group may hold a script or "go run", which the user's shell is waiting for.
func (a *attempt) passUp(sig unix.Signal) {
	if sig == unix.SIGTSTP {
		a.awaitBorrowersStop()
	}
	if heard := a.takeBack(); sig == 0 {
		sig = heard
	}
	switch sig {
	case unix.SIGINT, unix.SIGQUIT:
		a.ranks[a.terminal.rank].asked.Store(true)
	case unix.SIGTSTP, unix.SIGSTOP:
		a.suspend(0) // All at once, or the shell could continue the group before this process stops.
		return
	default:
		return
	}
	_ = unix.Kill(0, sig) // a process may always signal itself
	for limit := a.after(ownSignalDelay); ; {
		select {
		case got := <-a.signals:
			if a.relay(got.(unix.Signal)); got == sig {
				return
			}
		case <-limit:
			return
		}
	}
}

// park stops a job in the background that needs the terminal, as the kernel stops one
// program. If the launcher does not stop, no shell is left to bring it back.
func (a *attempt) park(rank int) {
	a.takeBack()
	a.signalAll(unix.SIGTSTP)
	a.parking = a.after(ownSignalDelay)
	a.tasks.Go(func() {
		a.ownStream().emit(fmt.Appendf(nil, "rank %d needs the terminal, so the job is stopping; continue it with fg\n", rank))
		if a.terminal.foreground() != unix.Getpgrp() {
			_ = unix.Kill(0, unix.SIGTTIN) // a process may always signal itself
		}
	})
}
