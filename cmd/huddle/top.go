package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/huddle/huddle/internal/run/inspect"
)

const topHelp = `Usage: huddle top [flags] [NAME]

Shows how much of its time each rank of your running jobs spends waiting, and for
whom, and names the straggler if there is one. It only reads. On a terminal it
goes on until Ctrl-C, or the end of the named job; elsewhere it prints one sample.

Examples:
  huddle top
  huddle top -interval 10s train-4f2a           for steps that take seconds
  huddle top -json train-4f2a | jq '.jobs[].straggler'

Flags:
`

func topCommand(args []string) error {
	flags := flag.NewFlagSet("top", flag.ContinueOnError)
	asJSON := flags.Bool("json", false, "print one sample as a JSON object")
	interval := flags.Duration("interval", time.Second, "watch this `long` for each sample")
	name, err := parseName(flags, topHelp, args)
	if err != nil {
		return err
	}
	if *interval <= 0 {
		return usageError("the interval must be positive")
	}
	for first := true; ; first = false {
		jobs, unreadable := inspect.Activities(name, *interval)
		height := terminalHeight()
		switch {
		case len(jobs) == 0 && unreadable != nil:
			return unreadable
		case name != "" && len(jobs) == 0 && first:
			return noSuchJob(name)
		case *asJSON:
			return errors.Join(printJSON(jobs), unreadable)
		case height == 0:
			_, err := fmt.Print(frame(jobs, 1<<30))
			return errors.Join(err, unreadable)
		case name != "" && len(jobs) == 0:
			_, err := fmt.Println("the job has ended")
			return err
		}
		// Each line clears what is left of the one that it covers, so nothing flickers.
		const home, clearLine, clearBelow = "\x1b[H", "\x1b[K", "\x1b[J"
		if _, err := fmt.Print(home, strings.ReplaceAll(frame(jobs, height), "\n", clearLine+"\n"), clearBelow); err != nil {
			return err
		}
		if len(jobs) == 0 {
			time.Sleep(*interval)
		}
	}
}

// frame shares out the height among the jobs.
func frame(jobs []inspect.Activity, height int) string {
	const otherLines = 5 // of each job
	var texts []string
	for _, j := range jobs {
		texts = append(texts, j.Text(height/len(jobs)-otherLines))
	}
	return cmp.Or(strings.Join(texts, "\n"), "no jobs are running\n")
}
