package launch

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/run/supervise"
)

// Options says how to run a job. Only Size is required. Fields may be added, so
// use keyed literals.
type Options struct {
	// Size is the number of ranks, from 1 to 512.
	Size int
	// Name is the job's name. The default is the program's, made unique.
	Name string

	// Min lets the job carry on after failures while at least this many ranks are
	// running or have succeeded. The survivors must call [collective.Comm.Shrink].
	// If too few are left, the error names both the first failure, whose status it
	// takes, and the one that ended the job. The default is Size.
	Min int
	// Restarts is how many times a failed job is started again, with all its ranks
	// and a fresh name: NAME-restart1 and so on. With Min, that happens only when too
	// few ranks are left. A job that a signal or TimeLimit stopped is not restarted.
	Restarts int

	// Bind gives the ranks equal runs of whole cores from the launcher's affinity mask,
	// with neighbouring ranks on cores that share a cache. Cores left over stay idle.
	// With more ranks than cores each gets one hardware thread, which neighbours share
	// if need be. Two bound jobs choose the same cores: keep them apart with taskset(1).
	Bind bool
	// Env holds "KEY=value" entries to add to the ranks' environment. They come before
	// the launcher's own choices, except for the HUDDLE_ variables of a rank's place.
	Env []string

	// Timeout, unless 0, becomes the ranks' [collective.Config] Timeout: the
	// longest that a call waits without progress. Negative is no limit.
	Timeout time.Duration
	// TimeLimit, if positive, stops the job after this long, restarts included.
	// Time for which the job is stopped, as by Ctrl-Z, does not count.
	TimeLimit time.Duration
	// Grace is how long ranks have to stop before they are killed. 0 is 5
	// seconds, and negative is no limit. To kill at once, give a nanosecond.
	Grace time.Duration

	// Stdout and Stderr receive the ranks' output in whole lines, one write at a
	// time. Only a progress bar, or a prompt for a terminal, comes sooner. The
	// defaults are this process's own. When the job is stopped from outside, a write
	// that is still blocked a second after the ranks have ended is left running, and
	// the rest of the output is dropped.
	Stdout, Stderr io.Writer
	// Prefix starts each line with its rank, as in "[2] ".
	Prefix bool
	// Show lists the ranks whose output reaches Stdout and Stderr. The default
	// is all of them.
	Show []int
	// LogDir, if set, receives both streams of rank N in the file rank-N.log, without
	// prefixes, whatever Show says. A launch replaces the files, and restarts add to them.
	LogDir string
}

const defaultGrace = 5 * time.Second

func (o Options) check() error {
	switch {
	case o.Size < 1 || o.Size > layout.MaxRanks:
		return fmt.Errorf("cannot run %d ranks: a job has from 1 to %d", o.Size, layout.MaxRanks)
	case o.Min < 0 || o.Min > o.Size:
		return fmt.Errorf("the minimum of %d ranks must be from 1 to the job's size, %d", o.Min, o.Size)
	case o.Restarts < 0:
		return errors.New("the number of restarts cannot be negative")
	}
	for _, rank := range o.Show {
		if rank < 0 || rank >= o.Size {
			return fmt.Errorf("cannot show rank %d: the ranks are 0 to %d", rank, o.Size-1)
		}
	}
	return nil
}

// withDefaults returns o as the supervisor takes it. program is only for the job's name.
func (o Options) withDefaults(program string) supervise.Options {
	// Ranks read their name without surrounding space, and the supervisor must use the same.
	o.Name = cmp.Or(strings.TrimSpace(o.Name), strings.TrimSpace(filepath.Base(program))+"-"+strings.ToLower(rand.Text()[:8]))
	o.Min, o.Grace = cmp.Or(o.Min, o.Size), cmp.Or(o.Grace, defaultGrace)
	o.Stdout, o.Stderr = cmp.Or[io.Writer](o.Stdout, os.Stdout), cmp.Or[io.Writer](o.Stderr, os.Stderr)
	o.Env = slices.Clone(o.Env)
	if o.Timeout != 0 {
		o.Env = append(o.Env, "HUDDLE_TIMEOUT="+o.Timeout.String())
	}
	return supervise.Options(o)
}
