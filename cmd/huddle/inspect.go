package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/huddle/huddle/internal/run/inspect"
)

const inspectHelp = `Usage: huddle inspect [-json] [NAME]

Lists your running jobs. Given a job's name, shows each rank's process, state and
calls, and says who is waiting for whom. It only reads, and works on a job that
is hung or stopped. Of a job that is stuck in Join, it says who has not arrived.

Examples:
  huddle inspect
  huddle inspect train-4f2a
  huddle inspect -json train-4f2a | jq '.jobs[].ranks[] | select(.state != "waiting")'

Flags:
`

func inspectCommand(args []string) error {
	flags := flag.NewFlagSet("inspect", flag.ContinueOnError)
	asJSON := flags.Bool("json", false, "print everything as one JSON object")
	name, err := parseName(flags, inspectHelp, args)
	if err != nil {
		return err
	}
	jobs, unreadable := inspect.Jobs(name)
	if len(jobs) == 0 && unreadable != nil {
		return unreadable
	}
	switch {
	case *asJSON:
		err = printJSON(jobs)
	case name != "":
		err = printJobs(jobs)
	default:
		err = printList(jobs, inspect.Meetings())
	}
	if name != "" && len(jobs) == 0 {
		return noSuchJob(name)
	}
	return errors.Join(err, unreadable)
}

// parseName parses flags, which may come before or after a job's name.
func parseName(flags *flag.FlagSet, help string, args []string) (name string, err error) {
	if err = parseFlags(flags, help, args); err != nil || flags.NArg() == 0 {
		return "", err
	}
	name = flags.Arg(0)
	if err = parseFlags(flags, help, flags.Args()[1:]); err == nil && flags.NArg() > 0 {
		err = usageError("%s takes at most one name", flags.Name())
	}
	return name, err
}

func printJSON[J inspect.Job | inspect.Activity](jobs []J) error {
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	return out.Encode(map[string][]J{"jobs": jobs})
}

func printList(jobs []inspect.Job, meetings []*inspect.Meeting) error {
	var text string
	if len(jobs) > 0 {
		text = inspect.List(jobs)
	}
	for _, m := range meetings {
		text += m.String() + "\n"
	}
	_, err := fmt.Print(cmp.Or(text, "no jobs are running\n"))
	return err
}

func printJobs(jobs []inspect.Job) error {
	var texts []string
	for _, j := range jobs {
		if j.Error == "" {
			texts = append(texts, j.Text())
		}
	}
	if len(jobs) > 1 {
		fmt.Printf("%d jobs have this name\n\n", len(jobs))
	}
	_, err := fmt.Print(strings.Join(texts, "\n"))
	return err
}

func noSuchJob(name string) error {
	for _, m := range inspect.Meetings() {
		if m.Name == name {
			return errors.New(m.String())
		}
	}
	return fmt.Errorf("you have no running job named %q, unless its ranks have yet to meet in Join; \"huddle inspect\" lists your jobs", name)
}
