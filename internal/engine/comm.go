package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/core/launchenv"
	"github.com/huddle/huddle/internal/core/mail"
	"github.com/huddle/huddle/internal/queue"
)

// A Comm is a handle on one rank's place in a group. Package collective's Comm is
// defined from it, so that the layers above can convert one and reach the engine.
type Comm struct {
	_ [0]func() // leaves it free to gain any field: programs cannot compare it
	*member

	queue queue.Queue
	_     [96]byte // keeps goroutine ranks' queues off each other's cache lines
}

// A member is what a Comm shares with those that it lends to Start's functions.
type member struct {
	run
	box    *mail.Box
	export func(*Failure) error
	broken atomic.Pointer[error]
	starts atomic.Int64 // that have finished
	stats  stats
	kept   kept

	closeQueue func() // of the Comm that it began with
}

// A Failure has the fields of package collective's Error.
type Failure struct {
	Op    string
	Call  int64
	Ranks []int
	Err   error
}

// New returns the Comm of g. export makes its errors.
func New(g *group.Group, export func(*Failure) error) *Comm {
	m := &member{box: mail.NewBox(g), export: export}
	m.init(g)
	c := &Comm{member: m}
	g.Enter() // for whichever collective has the turn, which is thus spared that
	m.closeQueue = sync.OnceFunc(func() {
		if c.queue.TryClose() {
			g.Leave()
		} else {
			go func() { c.queue.Close(); g.Leave() }()
		}
	})
	m.enlist()
	return c
}

// Group returns the group that c is a member of.
func (c *Comm) Group() *group.Group { return c.g }

// Rank returns this rank's number in the group.
func (c *Comm) Rank() int { return c.g.Rank }

// Abort breaks the group, unless it is broken or closed.
func (c *Comm) Abort(cause error) {
	if !c.g.Enter() {
		return
	}
	defer c.g.Leave()
	if cause == nil {
		cause = errors.New("no cause given")
	}
	if !c.g.Job.InProcess() {
		launchenv.NoteAbort()
	}
	_ = c.g.Abort(cause) // The next call reports it.
}

// Close leaves the group.
func (c *Comm) Close() {
	c.g.Close()
	c.closeQueue()
}

// Shrink returns the Comm of the members that are left.
func (c *Comm) Shrink(ctx context.Context) (*Comm, error) {
	if err := c.Enter("shrink"); err != nil {
		return nil, err
	}
	defer c.g.Leave()
	g, err := c.g.Shrink(ctx)
	if err != nil {
		return nil, c.Fail("shrink", err)
	}
	g.Job.Reclaim()
	return New(g, c.export), nil
}

// Form returns a Comm of the job ranks in origins, which are the only ranks that call it. See
// [group.Group.Form].
func (c *Comm) Form(ctx context.Context, origins []int, name string, timeout time.Duration) (*Comm, error) {
	if err := c.Enter("group"); err != nil {
		return nil, err
	}
	defer c.g.Leave()
	g, err := c.g.Form(ctx, origins, name, timeout)
	if err != nil {
		return nil, c.failureAmong(origins, "group", 0, err)
	}
	return New(g, c.export), nil
}

// Lost returns the members that have died or closed the group. It returns nil after Close.
func (c *Comm) Lost() []int {
	if !c.g.Enter() {
		return nil
	}
	defer c.g.Leave()
	c.g.ProbeAll()
	return c.g.Where(c.g.Gone)
}

// Enter starts any operation. If it succeeds, the group's Leave must follow.
func (c *Comm) Enter(op string) error {
	if !c.g.Enter() {
		return c.Fail(op, fault.Closed())
	}
	return nil
}

// Fail returns err as the failure of an operation that has no number.
func (c *Comm) Fail(op string, err error) error { return c.failure(op, 0, err) }

// report is like Fail, except that a broken group reports the same error every time.
func (c *Comm) report(op string, number int64, err error) error {
	if err == nil {
		return nil
	}
	failure := c.failure(op, number, err)
	if _, broken := errors.AsType[*group.Broken](err); broken {
		c.broken.CompareAndSwap(nil, &failure)
		return *c.broken.Load()
	}
	return failure
}

func (c *Comm) failure(op string, number int64, err error) error {
	return c.failureAmong(c.g.Origins, op, number, err)
}

// failureAmong exports an error that blames some of the job ranks in members, by their index
// there. It adds the job's numbers for them, if those differ, since launchers and huddle
// inspect use those. It also tells the launcher whose fault it is.
func (c *Comm) failureAmong(members []int, op string, number int64, err error) error {
	if j := c.g.Job; !j.InProcess() {
		launchenv.NoteError(j.Rank, err)
	}
	f := NewFailure(op, err)
	f.Call = number
	var origins []int
	for _, rank := range f.Ranks {
		origins = append(origins, members[rank])
	}
	if !slices.Equal(origins, f.Ranks) {
		verb := "is"
		if len(origins) > 1 {
			verb = "are"
		}
		f.Err = fmt.Errorf("%w (%s of this Comm %s %s of the job)", err, fault.Names(f.Ranks), verb, fault.Names(origins))
	}
	return c.export(f)
}

// NewFailure returns the Failure of an operation, blaming the ranks that err does.
func NewFailure(op string, err error) *Failure {
	f := &Failure{Op: op, Err: err}
	if blame, ok := errors.AsType[*fault.Fault](err); ok {
		f.Ranks = slices.Clone(blame.Ranks)
	}
	return f
}
