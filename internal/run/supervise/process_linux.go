package supervise

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/huddle/huddle/internal/machine/host"
	"github.com/huddle/huddle/internal/machine/stopwatch"
	"golang.org/x/sys/unix"
)

const (
	// linger is how long what a rank leaves behind, such as a tee, may take to
	// end by itself.
	linger     = 200 * time.Millisecond
	sweepEvery = 20 * time.Millisecond
)

// process is one rank: a program and its descendants, in process groups of
// their own.
type process struct {
	rank           int
	group          int // the one that it began in
	census         *census
	lifeline       lifeline
	stdout, stderr *pipe
	streams        [2]*stream  // where those go
	wasEnding      bool        // already, when the job was stopped
	asked          atomic.Bool // to stop
	swept          atomic.Bool // the group's number may now be someone else's
}

// startProcess starts cmd, on cpus if there are any. The calling goroutine must
// stay locked to its thread until the process has ended.
func startProcess(cmd *exec.Cmd, rank int, cpus []int, c *census) (*process, error) {
	var lifeline lifeline
	if err := unix.Pipe2(lifeline[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe2", err)
	}
	stdout, outErr := cmd.StdoutPipe()
	stderr, errErr := cmd.StderrPipe()
	cmd.Err = cmp.Or(cmd.Err, outErr, errErr) // Start then fails, and closes the pipes.
	// The parent-death signal covers the moment before the lifeline is tied.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}
	if err := onCPUs(cpus, cmd.Start); err != nil {
		lifeline.cut()
		return nil, err
	}
	lifeline.tie(cmd.Process.Pid)
	c.add(cmd.Process.Pid, rank)
	return &process{
		rank: rank, group: cmd.Process.Pid, census: c, lifeline: lifeline,
		stdout: &pipe{file: stdout.(*os.File)}, stderr: &pipe{file: stderr.(*os.File)},
	}, nil
}

// signal sends each of sigs to every group that the rank has had since then.
func (p *process) signal(since time.Time, sigs ...unix.Signal) {
	if p.swept.Load() {
		return
	}
	ids := groups(p.census.running(p.rank, since), p.group)
	for _, sig := range sigs {
		for _, group := range ids {
			_ = unix.Kill(-group, sig) // fails only if nobody is left to signal
		}
	}
}

// askToStop sends sig, unless the rank has been asked before: many programs take
// a second signal as an order to skip their cleanup.
func (p *process) askToStop(since time.Time, sig unix.Signal) {
	if !p.asked.Swap(true) {
		p.signal(since, sig, unix.SIGCONT) // a stopped process would not see it
	}
}

// ending reports whether the first process has ended, or is on its way.
func (p *process) ending() bool {
	first, ok := host.ReadProcess(host.Proc, p.group)
	return !ok || first.Ending
}

// reap waits for a child to end, but not for its descendants, and reports each stop on the way.
func reap(child *os.Process, stopped func(pid int, sig unix.Signal)) (state syscall.WaitStatus) {
	pid := child.Pid
	_ = child.Release() // Its Wait would not tell of stops.
	for {
		switch _, err := syscall.Wait4(pid, &state, syscall.WUNTRACED, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return StatusFailed << 8 // someone else reaped it, so success cannot be claimed
		case state.Stopped():
			stopped(pid, state.StopSignal())
		default:
			return state
		}
	}
}

// sweep ends what is left of the rank after its first process. That may be the real rank,
// still cleaning up behind a shell that died at once, so it gets its grace.
func (p *process) sweep(clock *stopwatch.Clock, grace time.Duration) {
	start := clock.Now()
	for now := time.Now(); len(p.census.running(p.rank, now)) > 0; {
		switch waited := clock.Now() - start - linger; {
		case grace >= 0 && waited > grace:
			p.signal(now, unix.SIGKILL)
		case waited > 0:
			p.askToStop(now, unix.SIGTERM)
		}
		now = time.Now()
		time.Sleep(sweepEvery)
	}
	p.census.remove(p.group)
	p.swept.Store(true)
	p.lifeline.cut()
	p.stdout.finish()
	p.stderr.finish()
}
