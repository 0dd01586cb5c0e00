package supervise

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// terminal is the launcher's controlling terminal, which it lends to ranks.
//
// Only one process group is in a terminal's foreground, and each rank has its own. So the
// kernel stops a rank that reads the terminal or sets its modes. The launcher then does
// what a shell would: it puts that group in the foreground and continues it. A job that
// never uses the terminal leaves it alone, for a pager or for typing ahead.
//
// Ctrl-C and Ctrl-Z then go to the borrower alone. To hear them, the launcher puts a monitor
// in its group: a process that does nothing but die of a signal, or stop.
type terminal struct {
	file *os.File // nil if there is none

	rank, group int              // the borrower; group is 0 if there is none
	monitor     int              // its pid
	endMonitor  func() error     // ends the monitor
	heard       chan unix.Signal // gets one value: what ended the monitor, or 0
}

// foreground returns the group that has the terminal, or 0.
func (t *terminal) foreground() int {
	group, _ := unix.IoctlGetUint32(int(t.file.Fd()), unix.TIOCGPGRP)
	return int(group)
}

func (t *terminal) setForeground(group int) (err error) {
	fromBackground(func() { err = unix.IoctlSetPointerInt(int(t.file.Fd()), unix.TIOCSPGRP, group) })
	return os.NewSyscallError("tcsetpgrp", err)
}

// lend fails if the group has ended, or there is no cat(1) to be the monitor.
func (t *terminal) lend(rank, group int) error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer r.Close()
	monitor := exec.Command("cat")
	monitor.Stdin, monitor.SysProcAttr = r, &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	if err := monitor.Start(); err != nil {
		w.Close()
		return err
	}
	_ = unix.Prlimit(monitor.Process.Pid, unix.RLIMIT_CORE, &unix.Rlimit{}, nil) // else Ctrl-\ leaves a file
	heard := make(chan unix.Signal, 1)
	t.rank, t.group, t.monitor, t.endMonitor, t.heard = rank, group, monitor.Process.Pid, w.Close, heard
	go func() {
		var sig unix.Signal
		state := reap(monitor.Process, func(pid int, stop unix.Signal) {
			sig = stop
			_ = unix.Kill(pid, unix.SIGKILL) // It is not yet reaped.
		})
		if sig == 0 && state.Signaled() {
			sig = state.Signal()
		}
		heard <- sig
	}()
	return t.setForeground(group)
}

// fromBackground calls f, which may use the terminal as if this process were in the foreground.
func fromBackground(f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var ttou, before unix.Sigset_t
	ttou.Val[0] = 1 << (unix.SIGTTOU - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &ttou, &before) // The arguments are valid.
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) }()
	f()
}

func isTerminal(f *os.File) bool {
	conn, err := f.SyscallConn() // Unlike Fd, this leaves the file's mode alone.
	if err != nil {
		return false
	}
	closed := conn.Control(func(fd uintptr) { _, err = unix.IoctlGetTermios(int(fd), unix.TCGETS) })
	return closed == nil && err == nil
}
