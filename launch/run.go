package launch

import (
	"context"
	"os"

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
// Every start runs the program as it was when Run was called, even if its binary has been
// replaced since. If a script's contents have changed, whether it is program or the one
// among args that program runs, Run fails instead and says so.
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
	command, release := self.Pin(program, args...)
	defer release() //nolint:errcheck // The file was only held.
	return run(ctx, opts, program, supervise.Job{Command: command, Inherited: os.Environ(), Torchrun: true})
}

// run supervises spec, to which it adds the options.
func run(ctx context.Context, opts Options, program string, spec supervise.Job) error {
	if err := opts.check(); err != nil {
		return badOptions(err)
	}
	spec.Options = opts.withDefaults(program)
	if failure := supervise.Run(ctx, spec); failure != nil {
		return (*Error)(failure)
	}
	return nil
}

func badOptions(err error) *Error {
	return &Error{Rank: supervise.NoRank, Status: supervise.StatusUsage, Err: err}
}
