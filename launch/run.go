package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/run/self"
	"github.com/huddle/huddle/internal/run/supervise"
)

// Error says why a job did not succeed.
type Error struct {
	// Rank is the rank that failed first, or -1 if no rank is at fault.
	Rank int
	// Status is what the launcher should exit with, and never 0: that rank's exit
	// status, 128 plus the number of the signal that ended it or the job, 2 for
	// bad Options, 124 for TimeLimit, 126 or 127 for a program that cannot be
	// run or found, and otherwise 1.
	Status int
	// Err says what happened.
	Err error
}

// Error implements the error interface.
func (e *Error) Error() string { return "launch: " + e.Err.Error() }

// Unwrap returns e.Err.
func (e *Error) Unwrap() error { return e.Err }

// Run runs opts.Size copies of program and waits until all have ended. Each finds
// its place in HUDDLE_NAME, HUDDLE_RANK and HUDDLE_SIZE, which
// [collective.JoinEnv] reads, and in RANK, WORLD_SIZE and torchrun's other variables.
// Rank 0 inherits standard input, and a rank that uses the terminal is given it.
// Any error is an [*Error].
//
// When ctx ends, the ranks get SIGTERM, and SIGKILL after opts.Grace. While Run
// runs, it also catches SIGINT, SIGTERM, SIGHUP and SIGQUIT, and stops the job
// likewise with that signal. SIGTSTP, SIGCONT and SIGWINCH are passed on, and SIGUSR1
// and SIGUSR2 go to each rank's program but not to its children.
// As after any use of os/signal for it, SIGTSTP does not stop the caller afterwards.
//
// Run needs Linux on amd64 or arm64. Elsewhere its error wraps
// [errors.ErrUnsupported].
func Run(ctx context.Context, opts Options, program string, args ...string) error {
	dir := self.Mark(os.Getwd()) // The caller may move before a restart.
	command := func() *exec.Cmd {
		cmd := exec.Command(program, args...)
		cmd.Dir = dir.Dir()
		return cmd
	}
	if err := opts.check(); err != nil {
		return badOptions(err)
	}
	spec := opts.job(program, command, os.Environ())
	spec.Torchrun = true
	return run(ctx, spec)
}

func run(ctx context.Context, spec supervise.Job) error {
	if !job.Processes {
		err := fmt.Errorf("process ranks need Linux on amd64 or arm64: %w", errors.ErrUnsupported)
		return &Error{Rank: supervise.NoRank, Status: supervise.StatusFailed, Err: err}
	}
	if failure := superviseTraced(ctx, spec); failure != nil {
		return (*Error)(failure)
	}
	return nil
}

func badOptions(err error) *Error {
	return &Error{Rank: supervise.NoRank, Status: supervise.StatusUsage, Err: err}
}
