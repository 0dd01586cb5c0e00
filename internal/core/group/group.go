// Package group is the protocol that the members of one Comm run on their
// block: taking steps together, noticing failure, and regrouping after it.
// docs/architecture.md argues why it is correct.
package group

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/poll"
)

// A Group is one member's handle. Whatever touches shared memory must be called
// between Enter and Leave.
type Group struct {
	layout.Block
	Job     *job.Job
	Plan    tune.Plan
	Rank    int
	Me      *layout.Member
	Origins []int      // each member's rank in the job
	Loans   []job.Loan // by member
	Views   job.Views  // for the collective in progress

	timeouts  atomic.Pointer[Timeouts]
	handle    layout.Handle
	mem       []byte
	family    *family
	spread    func()          // nil for ranks that are pinned or crowded
	ancestors []layout.Handle // the groups it was split from

	users    atomic.Int32 // calls in progress, plus closedBit
	released atomic.Bool
	stepper
	waits
	links

	revocations atomic.Uint32 // the job's count when the log was last read
	lastProbe   atomic.Int64
	shrinking   atomic.Bool

	mu     sync.Mutex
	asleep bool
	first  atomic.Pointer[Broken]

	ended     context.Context // once the group is closed, or this member has seen it broken
	signalEnd context.CancelFunc
}

const closedBit = 1 << 30

// A family is all the open groups of one rank.
type family struct {
	mu     sync.Mutex
	groups map[*Group]struct{}
}

// wake makes this rank's sleepers look again.
func (f *family) wake() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for g := range f.groups { // A group stays mapped while it is in the family.
		g.Group.Bell.Ring(g.Job.Scope())
		g.Me.Mail.Ring(g.Job.Scope())
		g.ringForming()
	}
}

// Root opens the group of all j's ranks. It takes over the caller's reference
// to j.
func Root(j *job.Job, timeout time.Duration) (*Group, error) {
	defer j.Drop()
	f := &family{groups: map[*Group]struct{}{}}
	j.OnDeath(f.wake)
	return open(j, j.Header.Root, Timeouts{timeout, timeout}, f, nil)
}

// OpenChild opens a group that was split from g.
func (g *Group) OpenChild(h layout.Handle) (*Group, error) {
	return open(g.Job, h, g.Timeouts(), g.family, g.lineage())
}

// lineage returns g and the groups that it was split from.
func (g *Group) lineage() []layout.Handle { return append([]layout.Handle{g.handle}, g.ancestors...) }

func open(j *job.Job, h layout.Handle, timeouts Timeouts, f *family, ancestors []layout.Handle) (*Group, error) {
	size := h.Size()
	if size < 1 || size > j.Size {
		return nil, fault.Damaged("a group's size is out of range")
	}
	plan := j.Plan(size)
	mem, err := j.Map(h.Off(), plan.Shape.Len())
	if err != nil {
		return nil, err
	}
	g := &Group{
		Block: layout.View(mem, plan.Shape), Job: j, Plan: plan, Rank: -1,
		handle: h, mem: mem, family: f, ancestors: ancestors,
	}
	valid := g.Group.Magic == layout.Magic
	for member, origin := range g.Group.Origins[:size] {
		g.Origins = append(g.Origins, int(origin))
		valid = valid && int(origin) < j.Size
		if int(origin) == j.Rank {
			g.Rank = member
		}
	}
	if !valid || g.Rank < 0 {
		err = fault.Damaged("a group's header is wrong")
	} else {
		// No peer touches a member's staging memory before that member's first post.
		err = j.Localize(h.Off()+int64(g.StagingOff(g.Rank)), g.Staging())
	}
	if err != nil {
		j.Unmap(mem)
		return nil, err
	}
	if j.Header.Unpinned && plan.Crowd <= 1 {
		g.spread = j.Spread
	}
	g.Me, g.Loans = &g.Members[g.Rank], j.Loans(h)
	g.step, g.poller = uint32(j.Header.Tuning.FirstStep), g.NewPoller()
	g.SetTimeouts(timeouts)
	g.waitedFor, g.shown = make([]atomic.Int64, size), g.WaitsIn(mem[g.WaitsOff(g.Rank):])
	g.ended, g.signalEnd = context.WithCancel(context.Background())
	j.Hold()
	g.list(0, h)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.groups[g] = struct{}{}
	return g, nil
}

// list replaces an entry in this rank's list of groups for huddle inspect.
func (g *Group) list(old, h layout.Handle) {
	groups := &g.Job.Header.Ranks[g.Job.Rank].Groups
	for i := range groups {
		if groups[i].CompareAndSwap(uint64(old), uint64(h)) {
			return
		}
	}
}

// ID returns the number by which people know the group.
func (g *Group) ID() int64 { return g.Job.Header.GroupID(g.handle) }

// OriginsOf returns the members' ranks in the job.
func (g *Group) OriginsOf(members []int) (origins []int) {
	for _, member := range members {
		origins = append(origins, g.Origins[member])
	}
	return origins
}

// NewPoller returns a poller that suits the job.
func (g *Group) NewPoller() poll.Poller {
	return poll.Poller{Goroutines: g.Job.InProcess(), Crowd: g.Plan.Crowd, Metered: g.Job.Header.Metered != 0, OnShare: g.spread}
}

// Enter keeps the group's memory mapped until Leave. It fails after Close.
func (g *Group) Enter() bool {
	if g.users.Add(1) > closedBit {
		g.Leave()
		return false
	}
	return true
}

// Leave undoes a successful Enter.
func (g *Group) Leave() {
	if g.users.Add(-1) == closedBit && g.released.CompareAndSwap(false, true) {
		g.release()
	}
}

// Closed reports whether Close has been called.
func (g *Group) Closed() bool { return g.users.Load() >= closedBit }

// Ended returns a channel that is closed once the group is closed, or this
// member has seen that it is broken.
func (g *Group) Ended() <-chan struct{} { return g.ended.Done() }

// Close tells the peers that this member has left, and ends its pending calls.
// The last of those to leave unmaps the memory.
func (g *Group) Close() {
	if !g.Enter() {
		return
	}
	defer g.Leave()
	g.users.Or(closedBit)
	how := uint32(layout.Left)
	if g.Where(g.died) != nil {
		how = layout.LeftAfterDeath
	}
	g.Me.Closed.CompareAndSwap(0, how)
	g.signalEnd()
	g.ringAll()
	g.ringForming()
	if g.Job.Recorder != nil && g.family.allClosed() {
		g.Job.EndTrace() // The process may exit before its pending calls have left.
	}
}

func (f *family) allClosed() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for g := range f.groups {
		if !g.Closed() {
			return false
		}
	}
	return true
}

func (g *Group) ringAll() {
	scope := g.Job.Scope()
	g.Group.Bell.Ring(scope)
	for i := range g.Members {
		g.Members[i].Mail.Ring(scope)
	}
}

// release follows the last call on a closed group. While a peer may still write to
// the buffers of a call that failed, the group stays in its family, so that a
// Shrink of an ancestor can wait for that peer.
func (g *Group) release() {
	g.declineSuccessor()
	if g.Job.InProcess() || g.Group.Broken.Load() == 0 || g.Where(g.busy) == nil {
		g.letGo()
		return
	}
	go func() {
		for g.Where(g.busy) != nil {
			time.Sleep(Tick)
			g.Probe()
		}
		g.letGo()
	}()
}

// letGo gives up this member's hold on the memory. The last member to do so frees
// it, so what a rank has posted or sent outlasts that rank.
func (g *Group) letGo() {
	g.family.mu.Lock()
	delete(g.family.groups, g)
	g.family.mu.Unlock()
	g.list(g.handle, 0)
	g.Views.Close(g.Job)
	g.unmapLinks()

	for member, origin := range g.Origins {
		if member != g.Rank && g.Job.Gone(origin) {
			g.countOut(member)
		}
	}
	if g.countOut(g.Rank) {
		g.freeLinks()
		g.Job.FreeGroup(g.handle)
	}
	g.Job.Unmap(g.mem)
	g.Job.Drop()
}

// countOut records that a member will never touch the block again, and reports whether
// it was the last. A member counts itself out after any others.
func (g *Group) countOut(member int) bool {
	return g.Members[member].Released.CompareAndSwap(0, 1) && g.Group.Released.Add(1) == uint32(g.Size)
}
