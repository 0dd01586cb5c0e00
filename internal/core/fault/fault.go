// Package fault is how the layers under package collective say what went wrong
// and whose fault it was.
package fault

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// The kinds of failure. Package collective exports and documents them.
var (
	ErrInvalid  = errors.New("invalid argument")
	ErrMismatch = errors.New("ranks disagree")
	ErrPeerLost = errors.New("peer lost")
	ErrAborted  = errors.New("aborted")
	ErrClosed   = errors.New("the Comm is closed")
)

// A Fault is an error that blames some ranks.
type Fault struct {
	Ranks []int
	// Origins is Ranks as numbered in the job, where they have an error of their own to
	// tell: they have left or aborted a group, or passed a bad argument.
	Origins []int
	Text    string
	Kinds   []error // what errors.Is finds in it
}

// New returns a fault of one kind, with formatted text.
func New(kind error, ranks []int, format string, args ...any) *Fault {
	return &Fault{Ranks: ranks, Text: fmt.Sprintf(format, args...), Kinds: []error{kind}}
}

// Invalid returns the fault of a rank whose own argument is bad.
func Invalid(rank int, format string, args ...any) *Fault {
	return New(ErrInvalid, []int{rank}, "%v: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// Lost returns the fault for ranks that are needed but gone.
func Lost(ranks ...int) *Fault {
	return New(ErrPeerLost, ranks, "%v: %s died, exited or closed the Comm", ErrPeerLost, Have(ranks))
}

// Died is [Lost] for ranks whose processes have ended.
func Died(ranks ...int) *Fault {
	return New(ErrPeerLost, ranks, "%v: %s died or exited", ErrPeerLost, Have(ranks))
}

// Aborted returns the fault for a Comm that rank gave up on.
func Aborted(rank int, cause string) *Fault {
	return New(ErrAborted, []int{rank}, "%v by rank %d: %s", ErrAborted, rank, cause)
}

// Abort is [Aborted] as the rank that calls Abort sees it. cause may be nil.
func Abort(rank int, cause error) *Fault {
	if cause == nil {
		cause = errors.New("no cause given")
	}
	return Aborted(rank, cause.Error()).Also(cause)
}

// Closed returns the fault of a call on a group that this rank has closed.
func Closed() *Fault { return New(ErrClosed, nil, "%v", ErrClosed) }

// Damaged returns the error for shared memory that holds what no rank could
// have written.
func Damaged(what string) error {
	return fmt.Errorf("shared memory is damaged: %s; look for a stray write through unsafe or cgo", what)
}

// Also makes errors.Is find kind in f as well, and returns f.
func (f *Fault) Also(kind error) *Fault {
	f.Kinds = append(f.Kinds, kind)
	return f
}

func (f *Fault) Error() string   { return f.Text }
func (f *Fault) Unwrap() []error { return f.Kinds }

// Names returns text such as "rank 2" or "ranks 0, 2 and 4-9".
func Names(ranks []int) string {
	switch len(ranks) {
	case 0:
		return "no rank"
	case 1:
		return "rank " + strconv.Itoa(ranks[0])
	}
	var items []string
	for i := 0; i < len(ranks); i++ {
		last := i
		for last+1 < len(ranks) && ranks[last+1] == ranks[last]+1 {
			last++
		}
		if last-i >= 4 {
			items = append(items, fmt.Sprintf("%d-%d", ranks[i], ranks[last]))
			i = last
		} else {
			items = append(items, strconv.Itoa(ranks[i]))
		}
	}
	n := len(items) - 1
	if n == 0 {
		return "ranks " + items[0]
	}
	return "ranks " + strings.Join(items[:n], ", ") + " and " + items[n]
}

// Have returns [Names] followed by "has" or "have".
func Have(ranks []int) string {
	if len(ranks) > 1 {
		return Names(ranks) + " have"
	}
	return Names(ranks) + " has"
}
