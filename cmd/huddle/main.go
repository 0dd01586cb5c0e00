// Huddle launches jobs of ranks on one machine, and helps to look after them.
// Run "huddle help" for its commands.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/huddle/huddle/internal/run/supervise"
	"github.com/huddle/huddle/launch"
)

// command is a subcommand. A launch.Error from run sets the exit
// status; any other error makes it 1.
type command struct {
	name, summary string
	run           func(args []string) error
}

var commands = []command{
	{"run", "start a program as the ranks of a job", runCommand},
	{"bench", "time collectives and messages on this machine", benchCommand},
	{"inspect", "list running jobs, or show who is waiting for whom in one", inspectCommand},
	{"top", "show which rank of a running job the others wait for", topCommand},
	{"trace", "merge the logs that a traced job has left into a timeline", traceCommand},
	{"doctor", "describe this machine and test huddle on it", doctorCommand},
}

func main() { os.Exit(dispatch(os.Args[1:])) }

// dispatch runs the command that args name, and returns the exit status.
func dispatch(args []string) int {
	if len(args) == 0 {
		printCommands(os.Stderr)
		return supervise.StatusUsage
	}
	if slices.Contains([]string{"help", "-h", "-help", "--help"}, args[0]) {
		if len(args) == 1 {
			printCommands(os.Stdout)
			return 0
		}
		args = []string{args[1], "-h"}
	}
	i := slices.IndexFunc(commands, func(c command) bool { return c.name == args[0] })
	if i < 0 {
		fmt.Fprintf(os.Stderr, "huddle: there is no command %q\n\n", args[0])
		printCommands(os.Stderr)
		return supervise.StatusUsage
	}
	err := commands[i].run(args[1:])
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return 0
	}
	failure, ok := errors.AsType[*launch.Error](err)
	if !ok {
		failure = &launch.Error{Status: supervise.StatusFailed, Err: err}
	} else if err == error(failure) { //nolint:errorlint // Only a bare one is shown without its prefix.
		err = failure.Err
	}
	if !errors.Is(err, syscall.EPIPE) { // Any command is quiet before "| head".
		fmt.Fprintf(os.Stderr, "huddle: %v\n", err)
	}
	if failure.Rank == supervise.NoRank && failure.Status == supervise.StatusUsage {
		fmt.Fprintf(os.Stderr, "See \"huddle %s -h\".\n", args[0])
	}
	return failure.Status
}

func printCommands(w io.Writer) {
	fmt.Fprint(w, "Usage: huddle COMMAND [flags]\n\n")
	for _, c := range commands {
		fmt.Fprintf(w, "  %-8s %s\n", c.name, c.summary)
	}
	fmt.Fprint(w, "\n\"huddle COMMAND -h\" shows a command's flags, with examples.\n")
}

func usageError(format string, args ...any) error {
	return &launch.Error{Rank: supervise.NoRank, Status: supervise.StatusUsage, Err: fmt.Errorf(format, args...)}
}

// parseFlags parses a command's arguments. On -h it prints help and then the
// flags. The command should return any error as it is.
func parseFlags(flags *flag.FlagSet, help string, args []string) error {
	flags.SetOutput(io.Discard)
	err := flags.Parse(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Print(help)
		flags.SetOutput(os.Stdout)
		flags.PrintDefaults()
	} else if err != nil {
		return usageError("%w", err)
	}
	return err
}
