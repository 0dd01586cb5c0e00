package supervise

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/launchenv"
	"github.com/huddle/huddle/internal/core/meet"
	"golang.org/x/sys/unix"
)

// remindEvery is the pause between reports of ranks that have ended. Ranks that are joining
// cannot tell such a peer from a slow one, and they may begin to meet at any time.
const remindEvery = 25 * time.Millisecond

// attempt is one launch of all the ranks. Its fields belong to the goroutine in
// run, which never writes output itself: a stalled reader must not keep a job
// from being stopped.
type attempt struct {
	*supervisor
	restart int
	name    string

	notes      *os.File // what the ranks tell the launcher
	rendezvous rendezvous

	ranks   []*process
	census  *census
	stops   chan stop
	exits   chan exit // a rank's first process has ended
	gone    chan int  // and so have all its others
	notices chan string
	tasks   sync.WaitGroup // output

	failed    []exit   // ranks that failed before they were told to stop
	interrupt *Failure // why the job was ended from outside; it is then not restarted
	stopping  bool

	settled, graceOver <-chan struct{}
	parking            <-chan struct{} // the launcher should have stopped by then; nil once it is continued
}

func newAttempt(s *supervisor, restart int) *attempt {
	a := &attempt{
		supervisor: s,
		restart:    restart,
		name:       s.Name,
		stops:      make(chan stop),
		exits:      make(chan exit),
		gone:       make(chan int),
		notices:    make(chan string, s.Size+2), // one a rank, a restart and a kill
	}
	if restart > 0 {
		a.name = fmt.Sprintf("%s-restart%d", s.Name, restart)
	}
	a.tasks.Go(func() {
		own := s.ownStream()
		for text := range a.notices {
			own.emit([]byte(text))
		}
	})
	return a
}

func (a *attempt) notice(format string, args ...any) {
	a.notices <- fmt.Sprintf(format+"\n", args...)
}

func (a *attempt) run(ctx context.Context) *Failure {
	a.start(ctx)
	defer a.notes.Close()
	defer a.rendezvous.close()
	a.watch(ctx)
	close(a.notices)
	a.flush(ctx)
	if !a.doomed() {
		return a.interrupt
	}
	culprit := blame(a.failed)
	why := culprit.String()
	if others := rivals(a.failed, culprit); others != nil {
		why += ", as did " + fault.Names(others)
	}
	if spare := a.Size - a.Min; spare > 0 {
		if last := blame(a.failed[spare:]); last.rank != culprit.rank {
			why += fmt.Sprintf("; then %v, leaving fewer than %d", last, a.Min)
		}
	}
	return &Failure{culprit.rank, culprit.status(), errors.New(why)}
}

// doomed reports whether too many ranks have failed.
func (a *attempt) doomed() bool { return a.Size-len(a.failed) < a.Min }

// newMemfd returns an empty file in memory.
func newMemfd(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (a *attempt) start(ctx context.Context) {
	var err error
	a.notes, err = newMemfd("notes-" + rand.Text())
	if err == nil && a.Torchrun {
		a.rendezvous, err = newRendezvous()
	}
	if err != nil {
		a.end(cannotStart(0, "", err), unix.SIGTERM)
		return
	}
	a.census = &census{stem: launchenv.MarkStem(a.Prefix, a.notes), first: map[int]int{}}
	for rank := 0; rank < a.Size && ctx.Err() == nil; rank++ {
		cmd := a.Command()
		cmd.Env = a.environ(rank)
		if rank == 0 {
			cmd.Stdin = os.Stdin
		}
		p, err := startProcess(cmd, rank, a.places[rank], a.census)
		if err != nil {
			a.end(cannotStart(rank, cmd.Args[0], err), unix.SIGTERM)
			return
		}
		a.ranks = append(a.ranks, p)
		stdout, stderr := a.rankStream(rank, a.Stdout), a.rankStream(rank, a.Stderr)
		stdout.data = !a.Prefix
		p.streams = [2]*stream{stdout, stderr}
		a.tasks.Go(func() { stdout.carry(p.stdout) })
		a.tasks.Go(func() { stderr.carry(p.stderr) })
		go func() {
			state := reap(cmd.Process, func(pid int, sig unix.Signal) { a.stops <- stop{rank, pid, sig} })
			a.exits <- exit{rank: rank, state: state, when: a.clock.Now(), peerFailed: launchenv.ReadNote(a.notes, rank).PeerFailed}
			p.sweep(&a.clock, a.Grace)
			a.gone <- rank
		}()
	}
	if ctx.Err() != nil {
		a.end(cancelled(ctx), unix.SIGTERM)
	}
}

// watch returns once every process of every rank has ended.
func (a *attempt) watch(ctx context.Context) {
	var gone []int
	var remind, search <-chan time.Time
	if a.terminal.file != nil {
		search = time.Tick(searchEvery)
	}
	defer a.takeBack()
	done, closed := ctx.Done(), a.console.closed
	for len(gone) < len(a.ranks) {
		select {
		case e := <-a.exits:
			if e.rank == a.terminal.rank {
				a.passUp(0) // It may have died of Ctrl-C.
			}
			a.exited(e)
		case s := <-a.stops:
			a.stopped(s)
		case <-search:
			a.searchForStops()
		case sig := <-a.terminal.heard:
			a.terminal.heard <- sig
			a.passUp(sig)
		case <-a.parking:
			a.parking = nil
			a.end(failed("a rank needs the terminal, but no shell can bring the job to the foreground; give it its input from a file, or /dev/null"), unix.SIGTERM)
		case rank := <-a.gone:
			gone, remind = append(gone, rank), time.After(0)
		case <-remind:
			meet.Report(meet.Config{Name: a.name, Dir: a.getenv("HUDDLE_DIR"), Size: a.Size, Rejoin: a.Min < a.Size}, gone)
			remind = time.After(remindEvery)
		case sig := <-a.signals:
			a.relay(sig.(unix.Signal))
		case <-done:
			done = nil
			a.end(cancelled(ctx), unix.SIGTERM)
		case <-closed:
			closed = nil
			a.end(a.console.failure(), unix.SIGTERM)
		case <-a.settled:
			if culpritIsDue(a.failed[a.Size-a.Min:], a.clock.Now()) { // the losses that Min allows may be long past
				a.settled = a.after(settle)
			} else {
				a.settled = nil
				a.stop(unix.SIGTERM)
			}
		case <-a.graceOver:
			a.graceOver = nil
			a.signalAll(unix.SIGKILL)
			a.notice("killing the ranks that have not stopped after %v", a.Grace.Round(time.Microsecond))
		}
	}
}

func (a *attempt) exited(e exit) {
	// A large process takes seconds to end. If it had begun to before the launcher asked it
	// to stop, that may have been before the peers that it has brought down.
	if a.ranks[e.rank].wasEnding && a.interrupt == nil && e.status() != 0 {
		e.when = a.failed[a.Size-a.Min].when
		a.failed = append(a.failed, e)
	}
	if a.stopping || e.status() == 0 {
		return
	}
	a.failed = append(a.failed, e)
	switch {
	case !a.doomed():
		a.notice("%v; carrying on with %d of %d ranks", e, a.Size-len(a.failed), a.Size)
	case e.state.Signaled() && e.peerFailed == 0:
		a.stop(unix.SIGTERM)
	case a.settled == nil:
		a.settled = a.after(settle)
	}
}

// flush waits until the ranks' last output is written. Once the job has been
// interrupted, it gives up on a reader that has stalled.
func (a *attempt) flush(ctx context.Context) {
	flushed := make(chan struct{})
	go func() {
		a.tasks.Wait()
		close(flushed)
	}()
	for a.interrupt == nil {
		select {
		case <-flushed:
			return
		case sig := <-a.signals:
			a.relay(sig.(unix.Signal))
		case <-ctx.Done():
			a.interrupt = cancelled(ctx)
		}
	}
	select {
	case <-flushed:
	case <-a.after(time.Second):
		a.console.muted.Store(true)
	}
}

func cannotStart(rank int, program string, err error) *Failure {
	status := statusCannotRun
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		status = statusNotFound
	}
	const build = `build it first with "go build -o NAME", and run ./NAME`
	switch info, statErr := os.Stat(program); {
	case errors.Is(err, unix.EAGAIN):
		err = fmt.Errorf("%w; there are too many processes and threads: raise ulimit -u, or the cgroup's pids.max", err)
	case statErr != nil:
	case info.IsDir():
		err = fmt.Errorf("%w; %s is a directory, not a program: %s", err, program, build)
	case filepath.Ext(program) == ".go":
		err = fmt.Errorf("%w; %s is Go source, not a program: %s", err, program, build)
	case filepath.Ext(program) == ".py" && info.Mode()&0o111 == 0:
		err = fmt.Errorf("%w; name the interpreter too: python %s", err, program)
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, exec.ErrDot):
		err = fmt.Errorf("%w; for the one in this directory, write ./%s", err, program)
	}
	return &Failure{rank, status, fmt.Errorf("cannot start rank %d: %w", rank, err)}
}

func cancelled(ctx context.Context) *Failure {
	cause := context.Cause(ctx)
	if errors.Is(cause, errTimeLimit) {
		return &Failure{NoRank, statusTimeLimit, cause}
	}
	return failed("the job was stopped: %w", cause)
}
