package supervise

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// settle is how long ranks are left alone after one has exited with an error.
// A failing rank often leaves its job before its process ends, so the peers that
// it brings down can be the first to exit. Stopping it then would hide its own
// status, and cut off the message that explains everything.
// Only tests change it, and longSettle.
var settle = 500 * time.Millisecond

// longSettle takes its place after a rank that said another brought it down. That
// other rank is then known to be on its way out, and is worth waiting for.
var longSettle = 5 * time.Second

// exit is the end of the process that was started for a rank.
type exit struct {
	rank  int
	state syscall.WaitStatus
	when  time.Duration // on the supervisor's clock
	// When the rank was last handed a peer's failure, or 0. That makes it a victim.
	peerFailed int64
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

// suspicion is higher the likelier it is that the rank failed of itself. A rank may
// recover from a peer's failure and then fail, so an older failure of a peer counts for less.
func (e exit) suspicion() int64 {
	switch {
	case e.peerFailed != 0:
		return -e.peerFailed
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
		window := settle
		if culprit.peerFailed != 0 {
			window = longSettle
		}
		if e.when-failed[0].when <= window && e.suspicion() > culprit.suspicion() {
			culprit = e
		}
	}
	return culprit
}

// rivals returns the other ranks that are as likely to be the cause as a culprit with
// status 1. Ranks that write no notes can exit in any order after one of them has failed.
func rivals(failed []exit, culprit exit) (ranks []int) {
	for _, e := range failed {
		if e.rank != culprit.rank && e.suspicion() == 1 && culprit.suspicion() == 1 && e.when-culprit.when <= settle {
			ranks = append(ranks, e.rank)
		}
	}
	slices.Sort(ranks)
	return ranks
}

// culpritIsDue reports whether the rank to blame may have yet to exit.
func culpritIsDue(failed []exit, now time.Duration) bool {
	return blame(failed).peerFailed != 0 && now-failed[0].when < longSettle
}

func signalName(sig unix.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return name
	}
	return fmt.Sprintf("signal %d", int(sig))
}
