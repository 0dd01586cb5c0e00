package supervise

import "golang.org/x/sys/unix"

// lifeline has the kernel kill a whole process group when this process dies, even
// by SIGKILL. The parent-death signal cannot: it reaches only the direct child,
// which may be a shell.
//
// It is a pipe that carries nothing, and both its ends stay here. Each is set up
// for signal-driven I/O, with the group as its owner and SIGKILL as the signal.
// Whichever end is closed first, the other becomes ready and the signal is sent.
// The kernel remembers the group itself and not its number, so a later group with
// the same number is safe.
type lifeline [2]int

// tie does what it can: a sandbox that lacks signal-driven I/O can still run
// jobs, with the parent-death signal alone.
func (l lifeline) tie(group int) {
	steps := [][2]int{{unix.F_SETOWN, -group}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}}
	for _, fd := range l {
		for _, step := range steps {
			if _, err := unix.FcntlInt(uintptr(fd), step[0], step[1]); err != nil {
				return
			}
		}
	}
}

// cut kills whatever is left of the group.
func (l lifeline) cut() {
	for _, fd := range l {
		unix.Close(fd)
	}
}
