// Package launchenv is what passes between a launcher and a rank: the variables that
// give the rank its place, and the notes that it writes back. Errors have no package
// prefix, since callers put their own in front.
package launchenv

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

// Env is what the environment says about this rank.
type Env struct {
	Launcher   string // "huddle", "torchrun", "openmpi", "hydra", "slurm", or "" for none
	Name       string // shared by the ranks of one launch on this host; "" without a launcher
	Rank, Size int    // among the ranks on this host
	// The number of ranks on all hosts. The job spans hosts if it exceeds Size.
	WorldSize int
	CarriesOn bool          // HUDDLE_MIN is below the size: the launcher excuses ranks that end early
	Timeout   time.Duration // HUDDLE_TIMEOUT; 0 when unset, negative for none
	Dir       string        // HUDDLE_DIR
}

// Read returns this process's Env: rank 0 of 1 when there is no launcher, or only one
// at whose place another process has joined. An empty variable counts as unset. With an
// error, Launcher and WorldSize still say what they can.
func Read() (Env, error) { return thisProcess().read() }

func (p process) read() (_ Env, err error) {
	own := p.ownPlace()
	if own.err != nil {
		return Env{Launcher: own.Launcher, WorldSize: own.WorldSize}, own.err
	}
	own.Dir = p.getenv("HUDDLE_DIR")
	own.Timeout, err = Timeout(p.getenv)
	return own.Env, err
}

// Timeout returns just Env.Timeout, for ranks to which a launcher's other variables
// do not apply.
func Timeout(getenv func(string) string) (time.Duration, error) {
	text := strings.TrimSpace(getenv("HUDDLE_TIMEOUT"))
	if text == "" {
		return 0, nil
	}
	d, err := ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("HUDDLE_TIMEOUT: %w", err)
	}
	return d, nil
}

// ParseDuration reads a duration as people type it: a number of seconds, or
// what time.ParseDuration accepts. "none" and negative values give -1.
func ParseDuration(text string) (time.Duration, error) {
	s := strings.ToLower(strings.Join(strings.Fields(text), ""))
	if s == "none" {
		return -1, nil
	}
	if strings.Trim(strings.TrimSpace(text), "+-.0123456789") == "" {
		s += "s"
	}
	d, err := time.ParseDuration(s)
	if err != nil || digitsApart.MatchString(text) {
		return 0, fmt.Errorf("%q is not a duration; write it like 30, 1.5, 30s, 5m or none", text)
	}
	return max(d, -1), nil
}

// digitsApart finds "1 30s", which must not be read as 130s.
var digitsApart = regexp.MustCompile(`[.\d]\s+[.\d]`)
