package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/core/launchenv"
	"github.com/huddle/huddle/internal/run/self"
	"github.com/huddle/huddle/internal/run/supervise"
)

// Main runs rank in size copies of this program, then exits. Under a launcher it
// joins as one rank, and the launcher decides the size.
//
// Everything that comes before Main runs in each copy, and in the original too. So the
// copies, restarts included, start as this program did: with its first arguments and
// directory, and from the same binary even if that has been rebuilt or removed. They get
// its first environment, with whatever it has set since. Where process ranks are not
// supported, the ranks are goroutines.
//
// If rank returns an error, its Comm is aborted, the error is printed, and the
// program exits with status 1. Other failures give the Status of an [Error].
func Main(size int, rank func(context.Context, *collective.Comm) error) {
	MainWith(Options{Size: size}, rank)
}

// MainWith is [Main] with options. They apply only when this program starts the
// processes itself: a launcher has its own, and goroutine ranks use only Size.
func MainWith(opts Options, rank func(context.Context, *collective.Comm) error) {
	exit(serve(context.Background(), opts, job.Processes, rank))
}

func exit(err error) {
	if err == nil {
		os.Exit(0)
	}
	status, quiet := supervise.StatusFailed, false
	if failure, ok := err.(*Error); ok { //nolint:errorlint // an Error that a rank wraps is about some other job
		status, quiet = failure.Status, errors.Is(err, syscall.EPIPE)
	}
	if !quiet {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(status)
}

// serve plays this process's part: one rank, all of them, or their launcher.
func serve(ctx context.Context, opts Options, processes bool, rank func(context.Context, *collective.Comm) error) error {
	env, err := launchenv.Read()
	switch {
	case err != nil:
		return fmt.Errorf("launch: %w", err)
	case env.Launcher != "":
		if err := beRank(ctx, rank); err != nil {
			return fmt.Errorf("%s%w", label(env.Rank), err)
		}
		return nil
	case !processes:
		if err := (Options{Size: opts.Size}).check(); err != nil {
			return badOptions(err)
		}
		return collective.Run(ctx, opts.Size, rank)
	default:
		return run(ctx, opts, os.Args[0], supervise.Job{Command: self.Command, Inherited: self.Environ()})
	}
}

func beRank(ctx context.Context, rank func(context.Context, *collective.Comm) error) error {
	c, err := collective.JoinEnv(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if err = rank(ctx, c); err != nil {
		c.Abort(err)
	}
	return err
}

// label names this rank before its error, unless the launcher will.
func label(rank int) string {
	if launchenv.Prefixed() {
		return ""
	}
	return fmt.Sprintf("rank %d: ", rank)
}
