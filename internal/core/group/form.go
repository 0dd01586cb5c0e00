package group

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/layout"
)

// Form returns a new group of the job ranks in origins, which are the only ranks that call it.
// The group counts as split from g. Form takes no step on g, which may be broken. Faults blame
// members by their index in origins, and a timeout of 0 is none.
//
// Each member posts a request in the job's header: one word, which holds a hash of the name and
// the origins. Once all have, the first member makes the block and swaps each request for its
// handle. A member that gives up swaps its request away too, so exactly one of the two decides
// whether it has a place. Last, each member opens the block and waits until all have. Only then
// can one leave, so a death before that is never a false alarm.
func (g *Group) Form(ctx context.Context, origins []int, name string, timeout time.Duration) (*Group, error) {
	if err := g.checkOrigins(origins); err != nil {
		return nil, err
	}
	f := &forming{
		parent: g, origins: origins, rank: slices.Index(origins, g.Job.Rank), key: requestKey(origins, name),
		timer: NewTimer(ctx, timeout),
	}
	if err := f.post(); err != nil {
		return nil, err
	}
	defer f.request.Store(0)
	if err := f.awaitAnswer(ctx); err != nil {
		return nil, err
	}
	child, err := f.open(ctx, timeout)
	if err != nil {
		return nil, err
	}
	if err := f.awaitOpened(ctx, child); err != nil {
		child.Close()
		return nil, err
	}
	return child, nil
}

func (g *Group) checkOrigins(origins []int) error {
	invalid := func(format string, args ...any) error {
		return fault.New(fault.ErrInvalid, nil, "%v: %s", fault.ErrInvalid, fmt.Sprintf(format, args...))
	}
	listed := make([]bool, g.Job.Size)
	for _, origin := range origins {
		switch {
		case origin < 0 || origin >= g.Job.Size:
			return invalid("origin %d is not between 0 and %d", origin, g.Job.Size-1)
		case listed[origin]:
			return invalid("origin %d is listed twice", origin)
		}
		listed[origin] = true
	}
	if !listed[g.Job.Rank] {
		return invalid("this rank's origin, %d, is not listed; only members make a group", g.Job.Rank)
	}
	return nil
}

func requestKey(origins []int, name string) uint64 {
	sum := sha256.Sum256(fmt.Append(nil, origins, name))
	return binary.LittleEndian.Uint64(sum[:]) | layout.KeyBit
}

// forming is one member's call of Form.
type forming struct {
	parent    *Group
	origins   []int
	rank      int
	key       uint64
	request   *atomic.Uint64
	withdrawn []int // the members that gave up just before this one could answer them
	timer     Timer
}

func (f *forming) requestsOf(member int) *layout.Requests {
	return &f.parent.Job.Header.Requests[f.origins[member]]
}

// find returns the entry of a member that holds one of the values, or nil.
func (f *forming) find(member int, values ...uint64) *atomic.Uint64 {
	entries := &f.requestsOf(member).Entries
	for i := range entries {
		if slices.Contains(values, entries[i].Load()) {
			return &entries[i]
		}
	}
	return nil
}

func (f *forming) ring(member int) { f.requestsOf(member).Bell.Ring(f.parent.Job.Scope()) }

func (f *forming) ringAll() {
	for member := range f.origins {
		f.ring(member)
	}
}

func (f *forming) sleep(ctx context.Context, ready func() bool) {
	f.parent.Sleep(ctx, &f.requestsOf(f.rank).Bell, f.timer.Nap(), func() bool { return ready() || f.parent.Closed() })
}

// post takes a free entry for this member's request.
func (f *forming) post() error {
	f.parent.family.mu.Lock()
	defer f.parent.family.mu.Unlock()
	if f.find(f.rank, f.key) != nil {
		return fault.Invalid(f.rank, "another thread is making a group with the same name and members")
	}
	f.request = f.find(f.rank, 0)
	if f.request == nil {
		return fault.Invalid(f.rank, "this rank is making %d groups already, which is the limit", layout.MaxRequests)
	}
	f.request.Store(f.key)
	f.ring(0)
	return nil
}

func (f *forming) answered() bool { return f.request.Load() != f.key }

// absent returns the members that have posted no request.
func (f *forming) absent() []int {
	return where(len(f.origins), func(member int) bool { return f.find(member, f.key) == nil })
}

// dead returns the members that have died. It leaves out those that closed the parent after a
// death and then exited, unless no others are left to blame.
func (f *forming) dead() []int {
	g := f.parent
	dead := where(len(f.origins), func(member int) bool { return g.Job.Gone(f.origins[member]) })
	first := slices.DeleteFunc(slices.Clone(dead), func(member int) bool {
		i := slices.Index(g.Origins, f.origins[member])
		return i >= 0 && g.Members[i].Closed.Load() == layout.LeftAfterDeath
	})
	if len(first) > 0 {
		return first
	}
	return dead
}

// awaitAnswer returns nil once this member's request has been answered, and otherwise
// withdraws the request.
func (f *forming) awaitAnswer(ctx context.Context) error {
	for looks := 0; ; looks++ {
		absent := f.absent()
		if looks > 0 {
			f.probe(absent)
		}
		f.timer.Note(len(absent))
		err := f.trouble(absent)
		switch {
		case f.answered():
			return nil
		case err != nil:
			if f.request.CompareAndSwap(f.key, layout.Refused) {
				return err
			}
		case f.rank == 0 && len(absent) == 0:
			return f.answer(ctx)
		default:
			f.sleep(ctx, func() bool { return f.answered() || len(f.dead()) > 0 || f.rank == 0 && len(f.absent()) == 0 })
		}
	}
}

// probe asks the kernel about the members that are being waited for. The first member
// asks about the others, and they about it.
func (f *forming) probe(absent []int) {
	f.parent.Job.Probe(f.origins[0])
	if f.rank == 0 || slices.Contains(absent, 0) {
		for _, origin := range f.origins {
			f.parent.Job.Probe(origin)
		}
	}
}

// trouble returns a reason to stop waiting for an answer, or nil.
func (f *forming) trouble(absent []int) error {
	if f.parent.Closed() {
		return fault.Closed()
	}
	if dead := f.dead(); len(dead) > 0 {
		loss := fault.Died(dead...)
		for _, member := range dead {
			loss.Origins = append(loss.Origins, f.origins[member])
		}
		return loss
	}
	expired := f.timer.Expired()
	if expired == nil {
		return nil
	}
	if len(absent) == 0 {
		absent = []int{0} // It has yet to answer.
	}
	return f.parent.late(expired, absent, &f.timer)
}

// answer makes the block, and gives each member its handle.
func (f *forming) answer(ctx context.Context) error {
	h, err := f.parent.Job.NewGroup(f.origins)
	if err != nil {
		h = layout.Refused
	}
	for member := range f.origins {
		if request := f.find(member, f.key); request == nil || !request.CompareAndSwap(f.key, uint64(h)) {
			f.withdrawn = append(f.withdrawn, member)
		}
		f.ring(member)
		failpoint.Hit(ctx, failpoint.Answering)
	}
	return err
}

// open opens the block that this member's request was answered with.
func (f *forming) open(ctx context.Context, timeout time.Duration) (*Group, error) {
	g, h := f.parent, layout.Handle(f.request.Load())
	if h == layout.Refused {
		return nil, fault.Aborted(0, "it could not get the group's memory")
	}
	failpoint.Hit(ctx, failpoint.Answered)
	child, err := open(g.Job, h, Timeouts{timeout, timeout}, g.family, g.unrevoked(g.lineage()))
	if err != nil {
		return nil, err
	}
	if !slices.Equal(child.Origins, f.origins) {
		defer child.Close()
		return nil, child.Fail(fault.Damaged("a request was answered with another group"))
	}
	for _, member := range f.withdrawn {
		_ = child.Break(gaveUp(member)) // awaitOpened reports it.
		child.countOut(member)
	}
	child.Me.Opened.Store(1)
	if child.Where(child.unopened) == nil || child.Disturbed() { // The last to open is sure to see all the others.
		f.ringAll()
	}
	return child, nil
}

func gaveUp(member int) *fault.Fault { return fault.Aborted(member, "it gave up on making the group") }

func (g *Group) unopened(member int) bool { return g.Members[member].Opened.Load() == 0 }

// awaitOpened waits until every member has opened child. Any error breaks child.
func (f *forming) awaitOpened(ctx context.Context, child *Group) error {
	// A member's request lasts until its Form returns.
	quit := func(member int) bool {
		return child.unopened(member) && f.find(member, f.key, uint64(child.handle)) == nil && child.unopened(member)
	}
	for {
		child.Probe()
		// As in a step, look for trouble first and at the members' arrival last.
		disturbed, lost, quitters, expired := child.Disturbed(), child.Lost(), child.Where(quit), f.timer.Expired()
		absent := child.Where(child.unopened)
		f.timer.Note(-len(absent))
		var err error
		switch {
		case len(absent) == 0:
			return nil
		case f.parent.Closed():
			_ = child.Break(gaveUp(f.rank))
			err = fault.Closed()
		case disturbed:
			err = child.Err(ctx)
		case len(lost) > 0:
			err = child.Break(child.Loss(lost...))
		case len(quitters) > 0:
			err = child.Break(gaveUp(quitters[0]))
		case expired != nil:
			err = child.Expire(ctx, child.late(expired, absent, &f.timer))
		default:
			f.sleep(ctx, func() bool { return child.Where(child.unopened) == nil || child.Disturbed() || child.anyGone() })
			continue
		}
		f.ringAll()
		return err
	}
}

// ringForming makes this rank's calls of Form look again.
func (g *Group) ringForming() { g.Job.Header.Requests[g.Job.Rank].Bell.Ring(g.Job.Scope()) }
