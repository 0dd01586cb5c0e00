package launchenv

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A reader collects what is wrong with the variables, so that one error can
// name all that are missing.
type reader struct {
	process

	missing []string
	err     error // the first bad value
}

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

// rankOf reads a rank and the size that it must be below.
func (r *reader) rankOf(rankName, sizeName string) (rank, size int) {
	rank, size = r.number(rankName, 0), r.number(sizeName, 1)
	if rank >= size {
		r.fail("%s is %d but %s is %d; ranks count from 0", rankName, rank, sizeName, size)
	}
	return rank, size
}

// ranks reads a rank's place on its host and in the world.
func (r *reader) ranks(rank, size, worldRank, worldSize string) Env {
	var e Env
	e.Rank, e.Size = r.rankOf(rank, size)
	_, e.WorldSize = r.rankOf(worldRank, worldSize)
	if e.Size > e.WorldSize {
		r.fail("%s is %d, more than %s, which is %d", size, e.Size, worldSize, e.WorldSize)
	}
	return e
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

// hashedName makes a name that is short enough to type from what identifies something.
func hashedName(prefix string, identity ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(identity, "\x00")))
	return fmt.Sprintf("%s-%x", prefix, sum[:6])
}
