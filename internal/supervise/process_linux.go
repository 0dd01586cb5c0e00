package supervise

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// linger is how long what a rank leaves behind, such as a tee, may take to
	// end by itself.
	linger     = 200 * time.Millisecond
	sweepEvery = 20 * time.Millisecond
)

// process is one rank: a program and its descendants, in a process group of
// their own.
type process struct {
	cmd            *exec.Cmd
	group          int
	lifeline       lifeline
	stdout, stderr *pipe
	asked          atomic.Bool // to stop
	swept          atomic.Bool // the group's number may now be someone else's
}

// startProcess starts cmd, on cpus if there are any. The calling goroutine must
// stay locked to its thread until the process has ended.
func startProcess(cmd *exec.Cmd, cpus []int) (_ *process, err error) {
	p := &process{cmd: cmd}
	outR, outW, outErr := os.Pipe()
	errR, errW, errErr := os.Pipe()
	defer func() { // closing a nil file is harmless
		outW.Close()
		errW.Close()
		if err != nil {
			outR.Close()
			errR.Close()
		}
	}()
	if err := errors.Join(outErr, errErr); err != nil {
		return nil, err
	}
	p.stdout, p.stderr = &pipe{file: outR}, &pipe{file: errR}
	cmd.Stdout, cmd.Stderr = outW, errW
	// The parent-death signal covers the moment before the lifeline is tied.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}

	if p.lifeline, err = newLifeline(); err != nil {
		return nil, err
	}
	if err := onCPUs(cpus, cmd.Start); err != nil {
		p.lifeline.cut()
		return nil, err
	}
	p.group = cmd.Process.Pid
	p.lifeline.tie(p.group)
	return p, nil
}

func (p *process) signal(sig unix.Signal) {
	if !p.swept.Load() {
		_ = unix.Kill(-p.group, sig) // fails only if nobody is left to signal
	}
}

// askToStop sends sig, unless the rank has been asked before: many programs take
// a second signal as an order to skip their cleanup.
func (p *process) askToStop(sig unix.Signal) {
	if !p.asked.Swap(true) {
		p.signal(sig)
		p.signal(unix.SIGCONT) // a stopped process would not see it
	}
}

// wait waits for the process that was started, but not for its descendants.
func (p *process) wait() syscall.WaitStatus {
	if _ = p.cmd.Wait(); p.cmd.ProcessState == nil {
		return statusFailed << 8 // someone else reaped it, so success cannot be claimed
	}
	return p.cmd.ProcessState.Sys().(syscall.WaitStatus)
}

// sweep ends what is left of the group after wait. That may be the real rank,
// still cleaning up behind a shell that died at once, so it gets its grace.
func (p *process) sweep(grace time.Duration) {
	for start := time.Now(); groupRunning(p.group); time.Sleep(sweepEvery) {
		switch waited := time.Since(start) - linger; {
		case waited > grace:
			p.signal(unix.SIGKILL)
		case waited > 0:
			p.askToStop(unix.SIGTERM)
		}
	}
	p.swept.Store(true)
	p.lifeline.cut()
	p.stdout.finish()
	p.stderr.finish()
}

// groupRunning reports whether a process group has a member that is not a
// zombie. In a container without an init process, zombies stay for ever.
func groupRunning(group int) bool {
	if unix.Kill(-group, 0) != nil {
		return false
	}
	paths, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is well formed
	for _, path := range paths {
		stat, err := os.ReadFile(path)
		if err != nil {
			continue
		}
		// State, parent and group follow the name, which may hold anything.
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		if len(fields) > 2 && string(fields[2]) == strconv.Itoa(group) && fields[0][0] != 'Z' {
			return true
		}
	}
	return false
}

func isTerminal(f *os.File) bool {
	conn, err := f.SyscallConn()
	if err != nil {
		return false
	}
	terminal := false
	_ = conn.Control(func(fd uintptr) { // a closed file is no terminal
		_, err := unix.IoctlGetTermios(int(fd), unix.TCGETS)
		terminal = err == nil
	})
	return terminal
}
