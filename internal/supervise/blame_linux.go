package supervise

import (
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// settle is how long ranks are left alone after one has exited with an error.
// A failing rank often leaves its job before its process ends, so the peers that
// it brings down can be the first to exit. Stopping it then would hide its own
// status, and cut off the message that explains everything.
const settle = 500 * time.Millisecond

// exit is the end of the process that was started for a rank.
type exit struct {
	rank   int
	state  syscall.WaitStatus
	when   time.Time
	stderr *stream
}

func (e exit) status() int {
	if e.state.Signaled() {
		return statusSignal + int(e.state.Signal())
	}
	return e.state.ExitStatus()
}

func (e exit) String() string {
	if e.state.Signaled() {
		return fmt.Sprintf("rank %d was killed by %s", e.rank, signalName(e.state.Signal()))
	}
	return fmt.Sprintf("rank %d exited with status %d", e.rank, e.status())
}

// suspicion is higher the likelier it is that the rank failed of itself.
func (e exit) suspicion() int {
	switch {
	case e.stderr.symptomatic.Load():
		return 0
	case e.status() == StatusFailed: // what most programs make of any error, a lost peer included
		return 1
	default:
		return 2
	}
}

// blame picks the rank that failed first, given failures in the order of exit.
// Among those that came close together, it is the earliest of the most suspect.
func blame(failed []exit) exit {
	culprit := failed[0]
	for _, e := range failed[1:] {
		if e.when.Sub(failed[0].when) <= settle && e.suspicion() > culprit.suspicion() {
			culprit = e
		}
	}
	return culprit
}

func signalName(sig unix.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return name
	}
	return fmt.Sprintf("signal %d", int(sig))
}
