package launchenv

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/huddle/huddle/internal/machine/host"
)

// A process is where a reader looks.
type process struct {
	getenv      func(string) string
	proc        fs.FS // /proc
	pid, parent int
}

// A reader collects what is wrong with the variables, so that one error can
// name all that are missing.
type reader struct {
	process

	missing []string
	err     error // the first bad value
}

func newReader(getenv func(string) string) *reader {
	return &reader{process: process{getenv, os.DirFS("/proc"), os.Getpid(), os.Getppid()}}
}

// ancestor returns the nearest one whose command ends in suffix, or pid 0.
func (r *reader) ancestor(suffix string) (pid int, p host.Process) {
	pid = r.parent
	for range 64 {
		p, ok := host.ReadProcess(r.proc, pid)
		if !ok {
			break
		}
		if strings.HasSuffix(p.Command, suffix) {
			return pid, p
		}
		pid = p.Parent
	}
	return 0, p
}

func (r *reader) get(name string) string {
	if slices.Contains(torchrunPlace, name) && r.imitatesTorchrun() {
		return ""
	}
	return strings.TrimSpace(r.getenv(name))
}

func (r *reader) has(name string) bool { return r.get(name) != "" }

func (r *reader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *reader) need(name string) string {
	if !r.has(name) && !slices.Contains(r.missing, name) {
		r.missing = append(r.missing, name)
	}
	return r.get(name)
}

func (r *reader) number(name string, least int) int {
	n, err := strconv.ParseInt(r.need(name), 10, 32)
	if err != nil || int(n) < least {
		r.fail("%s is %q; it must be a whole number, at least %d", name, r.get(name), least)
	}
	return int(n)
}

// place reads a rank and the size that it must be below.
func (r *reader) place(rankName, sizeName string) (rank, size int) {
	rank, size = r.number(rankName, 0), r.number(sizeName, 1)
	if rank >= size {
		r.fail("%s is %d but %s is %d; ranks count from 0", rankName, rank, sizeName, size)
	}
	return rank, size
}

// places reads a rank's place on its host and in the world.
func (r *reader) places(rank, size, worldRank, worldSize string) Env {
	var e Env
	e.Rank, e.Size = r.place(rank, size)
	_, e.WorldSize = r.place(worldRank, worldSize)
	if e.Size > e.WorldSize {
		r.fail("%s is %d, more than %s, which is %d", size, e.Size, worldSize, e.WorldSize)
	}
	return e
}

func (r *reader) values(names ...string) []string {
	var values []string
	for _, name := range names {
		values = append(values, r.get(name))
	}
	return values
}

// byHand is the way out when another launcher's variables will not do.
const byHand = "set HUDDLE_NAME, HUDDLE_RANK and HUDDLE_SIZE"

func (r *reader) result(launcher string) error {
	switch missing := strings.Join(r.missing, " and "); {
	case missing == "":
		return r.err
	case launcher == "huddle":
		return fmt.Errorf("the environment lacks %s; set the rest too, or start the program with `huddle run`", missing)
	default:
		return fmt.Errorf("the environment is from %s but lacks %s; pass all its variables on, or %s", launcher, missing, byHand)
	}
}

// jobName makes a name that is short enough to type from what identifies a launch.
func jobName(prefix string, identity ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(identity, "\x00")))
	return fmt.Sprintf("%s-%x", prefix, sum[:6])
}
