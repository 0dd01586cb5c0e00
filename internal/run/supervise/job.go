// Package supervise starts the processes of a job, carries their output, and
// sees to it that they end together. It knows nothing of collectives: a rank is
// any program.
//
// A rank is the process group that it starts in, and every other group of this
// session with a process that inherited the rank's environment. If the supervisor
// itself gets SIGKILL, the kernel kills the first group only: the others run on.
package supervise

import (
	"io"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// Job describes what to run. Every field is final: defaults and validation are
// the caller's.
type Job struct {
	Command func() *exec.Cmd // a new one for each rank, with its path, arguments and directory

	// A rank's environment is Inherited, then torchrun's variables if Torchrun is set, then
	// Env, and then its place in the job. The last entry for a variable wins.
	Inherited, Env []string
	Torchrun       bool

	Name      string
	Size      int
	Min       int // an attempt fails once fewer ranks than this are running or have succeeded
	Restarts  int
	Bind      bool
	CPUs      int           // shared out as GOMAXPROCS
	Grace     time.Duration // between asking a rank to stop and killing it; negative is no limit
	TimeLimit time.Duration // for all attempts together, less any time spent stopped; 0 is none

	Stdout, Stderr io.Writer
	Prefix         bool
	Show           []int // ranks whose output reaches Stdout and Stderr; empty is all
	LogDir         string

	// Gone is called again and again from when a rank has no process left until
	// the attempt ends, with all such ranks. It must not wait.
	Gone func(name string, ranks []int)
}

// Getenv returns a variable of Env, or else of Inherited.
func (j *Job) Getenv(name string) string {
	for _, entry := range slices.Backward(slices.Concat(j.Inherited, j.Env)) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// Failure says why a job did not succeed.
type Failure struct {
	Rank   int // the rank at fault, or NoRank
	Status int // what a shell would put in $?
	Err    error
}

// NoRank is the Rank of a Failure that came from outside the job.
const NoRank = -1

// Exit statuses, as the shell and timeout(1) use them.
const (
	StatusFailed    = 1
	StatusUsage     = 2
	statusTimeLimit = 124
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignal    = 128 // plus the signal's number
)
