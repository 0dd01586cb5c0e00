package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/huddle/huddle/internal/core/launchenv"
	"github.com/huddle/huddle/internal/core/timeline"
	"github.com/huddle/huddle/launch"
)

const runHelp = `Usage: huddle run -n N [flags] PROGRAM [ARGS...]

Starts N copies of PROGRAM, with HUDDLE_NAME, HUDDLE_RANK and HUDDLE_SIZE set,
and torchrun's variables too. When one fails, the others are stopped, and huddle
exits with its status.

Examples:
  huddle run -n 4 ./train -steps 900            four ranks
  huddle run -n 4 python train.py               a script written for torchrun
  huddle run -n 4 -bind ./train                 each on cores of its own
  huddle run -n 4 -min 2 ./train                carry on while two are alive
  huddle run -n 4 -restarts 3 ./train           start again after a failure
  huddle run -n 8 -show 0 -log-dir logs ./train show rank 0, and log them all
  huddle run -n 2 sh -c 'echo $HUDDLE_RANK'     any program will do

Flags:
`

// foreignSizeFlag matches what mpirun, torchrun and srun accept for -n.
var foreignSizeFlag = regexp.MustCompile(`^-?(-np|-nproc[-_]per[-_]node|-ntasks|-n\d+)(=|$)`)

func runCommand(args []string) error {
	var opts launch.Options
	flags := flag.NewFlagSet("run", flag.ContinueOnError)
	flags.IntVar(&opts.Size, "n", 0, "start `N` ranks")
	flags.StringVar(&opts.Name, "name", "", "the job's `name` (default: the program's, made unique)")
	flags.IntVar(&opts.Min, "min", 0, "carry on after failures while `N` ranks are left (default: all)")
	flags.IntVar(&opts.Restarts, "restarts", 0, "start a failed job again up to `N` times")
	flags.BoolVar(&opts.Bind, "bind", false, "pin ranks to cores, keeping neighbours on one cache")
	flags.BoolVar(&opts.Prefix, "prefix", true, "start each line with its rank")
	flags.StringVar(&opts.LogDir, "log-dir", "", "also write the output of rank N to `dir`/rank-N.log")
	flags.Func("trace", "write a timeline of all the ranks' calls to `file`, for ui.perfetto.dev", func(s string) error {
		opts.Env = []string{timeline.Variable + "=" + s}
		return nil
	})
	flags.Func("show", "show only the output of these `ranks`, such as 0 or 0,2-3", parsed(&opts.Show, parseRanks))
	flags.Func("timeout", "fail a call that waits this `long` without progress, or \"none\" (default 10m)", durationFlag(&opts.Timeout, 0))
	flags.Func("time-limit", "stop the whole job after this `long`, with status 124", durationFlag(&opts.TimeLimit, 0))
	flags.Func("grace", "kill ranks this `long` after asking them to stop, or \"none\" for never (default 5s)", durationFlag(&opts.Grace, time.Nanosecond))
	if err := parseFlags(flags, runHelp, args); err != nil {
		// Parsing has stopped just after the argument at fault.
		if m := foreignSizeFlag.FindStringSubmatch(args[max(0, len(args)-flags.NArg()-1)]); m != nil {
			return usageError("there is no flag %s; give the number of ranks as -n N", m[1])
		}
		return err
	}
	if flags.NArg() == 0 {
		return usageError("name a program to run")
	}
	if opts.Size == 0 {
		return usageError("say how many ranks to start, with -n before the program's name")
	}

	if outer, err := launchenv.Read(); err == nil && outer.WorldSize > outer.Size {
		fmt.Fprintf(os.Stderr, "huddle: this is inside a %s job that spans hosts, but the ranks started here meet only each other; to reduce across hosts, use package collective/tier\n", outer.Launcher)
	}
	return launch.Run(context.Background(), opts, flags.Arg(0), flags.Args()[1:]...)
}

// durationFlag parses into dst. In Options 0 stands for the default, so a 0 that
// the user typed is stored as zero.
func durationFlag(dst *time.Duration, zero time.Duration) func(string) error {
	return func(s string) (err error) {
		if *dst, err = launchenv.ParseDuration(s); *dst == 0 {
			*dst = zero
		}
		return err
	}
}

// parseRanks parses a list such as "0,2-3".
func parseRanks(list string) ([]int, error) {
	var ranks []int
	for item := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		lo, errLo := strconv.ParseUint(from, 10, 16)
		hi, errHi := strconv.ParseUint(to, 10, 16)
		if errLo != nil || errHi != nil || lo > hi {
			return nil, fmt.Errorf("%q is neither a rank nor a range such as 2-3", item)
		}
		for rank := lo; rank <= hi; rank++ {
			ranks = append(ranks, int(rank))
		}
	}
	return ranks, nil
}
