// Package supervise starts the processes of a job, carries their output, and
// sees to it that they end together. It knows nothing of collectives: a rank is
// any program.
//
// A rank is the process group that it starts in, and every other group of this
// session with a process that inherited the rank's environment. If the supervisor
// itself gets SIGKILL, the kernel kills the first group only: the others run on.
package supervise

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// Job describes what to run.
type Job struct {
	Options
	Command func() *exec.Cmd // a new one for each rank, with its path, arguments and directory

	// A rank's environment is Inherited, then torchrun's variables if Torchrun is set, then
	// Env, and then its place in the job. The last entry for a variable wins.
	Inherited []string
	Torchrun  bool
}

// Options are launch.Options, which says what they mean, checked and with the defaults filled in.
type Options struct {
	Size                      int
	Name                      string
	Min, Restarts             int
	Bind                      bool
	Env                       []string
	Timeout, TimeLimit, Grace time.Duration
	Stdout, Stderr            io.Writer
	Prefix                    bool
	Show                      []int
	LogDir                    string
}

// getenv returns a variable of Env, or else of Inherited.
func (j *Job) getenv(name string) string {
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

// failed returns a Failure of the launcher's own.
func failed(format string, args ...any) *Failure {
	return &Failure{NoRank, StatusFailed, fmt.Errorf(format, args...)}
}

var unsupported = failed("process ranks need Linux on amd64 or arm64: %w", errors.ErrUnsupported)

// Exit statuses, as the shell and timeout(1) use them.
const (
	StatusFailed    = 1
	StatusUsage     = 2
	statusTimeLimit = 124
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignal    = 128 // plus the signal's number
)
