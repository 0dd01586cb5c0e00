package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"time"

	jobs "github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/core/launchenv"
	"github.com/huddle/huddle/internal/core/timeline"
	"github.com/huddle/huddle/internal/machine/host"
	"github.com/huddle/huddle/internal/machine/stopwatch"
	"golang.org/x/sys/unix"
)

var errTimeLimit = errors.New("the job reached its time limit")

// supervisor holds what the attempts of one job share.
type supervisor struct {
	Job
	console  *console
	terminal terminal
	clock    stopwatch.Clock
	life     context.Context // of Run
	signals  chan os.Signal
	logs     []*os.File // by rank; nil without LogDir
	cpus     int        // how many the ranks may keep busy
	cores    [][]int    // the CPUs of each core that the ranks may use
	places   [][]int    // CPUs by rank, each nil without Bind
}

// Run runs the job to its end, passing on the signals that this process gets
// meanwhile. It returns nil on success. No rank is left running.
func Run(ctx context.Context, job Job) *Failure {
	switch target, err := timeline.Parse(job.getenv(timeline.Variable)); {
	case !jobs.Processes:
		return unsupported
	case err != nil:
		return failed(cannotTrace, err)
	case target.File != "":
		return runTraced(ctx, job, target)
	default:
		return run(ctx, job)
	}
}

func run(ctx context.Context, job Job) *Failure {
	// A rank's parent-death signal and CPU affinity both come from the thread
	// that forked it, so that thread has to stay ours.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	if failure := checkOpenFiles(&job); failure != nil {
		return failure
	}
	life, end := context.WithCancel(context.Background())
	defer end()
	s := &supervisor{Job: job, console: newConsole(), life: life, signals: make(chan os.Signal, 16)}
	s.terminal.file, _ = os.OpenFile("/dev/tty", os.O_RDWR, 0)
	defer s.terminal.file.Close()
	defer s.closeLogs()
	ctx, cancel := context.WithCancelCause(ctx)
	go func() { // Without a limit too, since this keeps the clock going.
		s.clock.Sleep(life, cmp.Or(max(job.TimeLimit, 0), math.MaxInt64))
		cancel(fmt.Errorf("%w of %v", errTimeLimit, job.TimeLimit))
	}()
	if err := errors.Join(s.openLogs(), s.placeRanks()); err != nil {
		return &Failure{NoRank, StatusFailed, err}
	}

	signal.Notify(s.signals, relayed...)
	if !signal.Ignored(unix.SIGHUP) { // as under nohup
		signal.Notify(s.signals, unix.SIGHUP)
	}
	defer signal.Stop(s.signals)
	// With a handler in place, a write to a closed standard output returns EPIPE
	// and does not kill this process.
	pipes := make(chan os.Signal, 1)
	signal.Notify(pipes, unix.SIGPIPE)
	defer signal.Stop(pipes)

	input, _ := os.Stdin.Seek(0, io.SeekCurrent)
	var failure *Failure
	for restart := 0; restart <= s.Restarts; restart++ {
		a := newAttempt(s, restart)
		if failure != nil {
			a.notice("%v; restart %d of %d", failure.Err, restart, s.Restarts)
			_, _ = os.Stdin.Seek(input, io.SeekStart) // Only a file can be read again.
		}
		failure = a.run(ctx)
		if failure == nil {
			return s.console.failure()
		}
		if a.interrupt != nil {
			break
		}
	}
	return failure
}

// after is time.After on the job's clock, except that the channel is closed.
func (s *supervisor) after(d time.Duration) <-chan struct{} { return s.clock.After(s.life, d) }

// checkOpenFiles refuses a job that could start only in part.
func checkOpenFiles(job *Job) *Failure {
	const spare = 16 // for starting one rank, reading /proc and the like
	each := 4        // two pipes and a lifeline
	if job.LogDir != "" {
		each++
	}
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	// Go has raised the limit to one below the most that it can be.
	need, have := len(host.Numbered("/proc/self/fd"))+each*job.Size+spare, min(limit.Cur+1, limit.Max)
	if err == nil && have < uint64(need) {
		return failed("the launcher needs %d open files for %d ranks, and may have %d; raise the limit with ulimit -n %[1]d", need, job.Size, have)
	}
	return nil
}

func (s *supervisor) openLogs() error {
	if s.LogDir == "" {
		return nil
	}
	if err := os.MkdirAll(s.LogDir, 0o777); err != nil {
		return fmt.Errorf("cannot make the log directory: %w", err)
	}
	for rank := range s.Size {
		log, err := os.Create(filepath.Join(s.LogDir, fmt.Sprintf("rank-%d.log", rank)))
		if err != nil {
			return fmt.Errorf("cannot make the log of rank %d: %w", rank, err)
		}
		s.logs = append(s.logs, log)
	}
	return nil
}

func (s *supervisor) closeLogs() {
	for _, log := range s.logs {
		log.Close()
	}
}

func (s *supervisor) placeRanks() error {
	allowed, err := host.ThreadCPUs(0)
	s.cpus, s.cores = host.ReadCPUs().Usable(), readCores(os.DirFS("/sys/devices/system/cpu"), allowed)
	if !s.Bind {
		s.places = make([][]int, s.Size)
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot bind ranks: %w", err)
	}
	s.places = place(s.cores, s.Size)
	return nil
}

// environ returns the environment of one rank.
func (a *attempt) environ(rank int) []string {
	var torchrun []string
	if a.Torchrun {
		torchrun = a.torchrunEnviron(rank)
	}
	env := append(slices.Concat(a.Inherited, torchrun, a.Env),
		"HUDDLE_NAME="+a.name,
		"HUDDLE_RANK="+strconv.Itoa(rank),
		"HUDDLE_SIZE="+strconv.Itoa(a.Size),
		"HUDDLE_MIN="+strconv.Itoa(a.Min),
		"HUDDLE_RESTART="+strconv.Itoa(a.restart),
		launchenv.MarkVariable+"="+a.census.stem+strconv.Itoa(rank),
		launchenv.NoClaims,
	)
	if a.getenv("GOMAXPROCS") != "" {
		return env
	}
	share := a.cpus / a.Size
	if a.Bind {
		share = min(share, len(a.places[rank]))
	}
	// With one, a collective and any other goroutine take turns of 10 ms, and background
	// work waits for its caller to block.
	return append(env, "GOMAXPROCS="+strconv.Itoa(max(2, share)))
}

// rankStream returns a stream for a rank's output, which goes to dst if the rank is shown.
func (s *supervisor) rankStream(rank int, dst io.Writer) *stream {
	out := &stream{console: s.console}
	if s.Prefix {
		out.prefix = fmt.Sprintf("[%d] ", rank)
	}
	if s.logs != nil {
		out.log = s.logs[rank]
	}
	if len(s.Show) == 0 || slices.Contains(s.Show, rank) {
		file, ok := dst.(*os.File)
		out.dst, out.watched = dst, ok && isTerminal(file)
	}
	return out
}

// ownStream returns a stream for what the launcher has to say.
func (s *supervisor) ownStream() *stream {
	return &stream{console: s.console, dst: s.Stderr, prefix: "huddle: "}
}
