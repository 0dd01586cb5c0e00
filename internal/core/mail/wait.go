package mail

import (
	"cmp"
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/group"
)

// A goroutine whose call has to wait first polls the box itself, until nothing has
// moved for a while or a later call takes over the polling. Then it parks. One parked
// goroutine, the watcher, serves them all: it polls when no other call does, and when
// nothing moves it sleeps on the member's bell. The rest stay in the Go scheduler, so
// that thousands of them do not take a thread each.
//
// While other calls poll, the watcher stands by in the Go scheduler too, since an armed
// bell costs every sender a system call. The last of those calls wakes it. Once that has
// gone on for a standby with nothing happening to a parked call, they are spared the
// waking as well, and the watcher looks in once a standby.

const (
	standby = time.Millisecond
	// A poll that keeps moving data looks at its context and the clock this often.
	roundsPerLook = 8
)

type waiters struct {
	turns   uint64       // counts the calls that have had to wait
	polling int          // counts the calls that have not parked
	served  atomic.Int64 // counts what has happened to parked calls
	woken   bool         // one has ended, and no poller has made way for it yet
	parked  list[Call]
	watcher *Call
	relieve bool // it wants to be woken when no call polls
}

// Wait waits for c, and returns the status of its receive. Afterwards nothing
// touches the caller's buffers, and c must not be used.
func (b *Box) Wait(ctx context.Context, c *Call, report *Report) (Status, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.wait(ctx, c, report)
}

func (b *Box) wait(ctx context.Context, c *Call, report *Report) (Status, error) {
	w := wait{Box: b, ctx: ctx, call: c}
	w.settle()
	*report = w.charge()
	status, err := c.recv.status, c.recv.err
	if err == nil {
		err = c.send.err
	}
	if c.pending() {
		return status, w.giveUp(err)
	}
	b.recycle(c)
	return status, b.explain(ctx, err)
}

// A wait is one goroutine's wait for a call.
type wait struct {
	*Box
	ctx      context.Context
	call     *Call
	patience group.Patience
	started  bool // patience has been
	expired  error
	idleness

	finished  bool   // the call is settled, or the group closed or broken
	displaced bool   // another call has taken over the polling
	mark      uint64 // the box's count of calls when the watcher last began to look
}

// settle is the one place where a message call waits. It returns when the call is
// settled, the wait has expired or the group is closed or broken. It is called with
// the mutex held, and lets go of it meanwhile.
func (w *wait) settle() {
	for !w.settled(w.call) && w.expired == nil && !w.g.Disturbed() {
		w.mu.Unlock()
		if w.poll(); !w.finished && w.expired == nil {
			w.park()
		}
		w.mu.Lock()
	}
}

// settled reports whether c is done, or one half has failed and the other is not under way.
func (b *Box) settled(c *Call) bool {
	return !c.pending() || (c.send.err != nil || c.recv.err != nil) && !b.sending(&c.send) && !c.recv.receiving()
}

// step advances the box once, and reports whether there is news.
func (w *wait) step() bool {
	c := w.call
	w.mu.Lock()
	before := w.moves
	if c.pending() {
		w.advance(w.plan.Eager)
	}
	moved, woken := w.moves != before, w.woken
	w.finished, w.woken = w.settled(c) || w.g.Disturbed(), false
	w.noteLook(moved || w.finished)
	if w.displaced = c.turn != w.turns; c.parked {
		w.displaced = w.polling > 0 || w.mark != w.submitted
	}
	w.mu.Unlock()
	if woken && !w.finished {
		runtime.Gosched() // The woken goroutine is queued behind this one.
	}
	return moved || w.finished
}

// poll steps until the wait is over or displaced, or nothing has moved for a while.
func (w *wait) poll() {
	news := func() bool { return w.step() || w.displaced }
	for round := 0; w.call.waiter.Poll(news) && !w.finished && !w.displaced; round++ {
		if round%roundsPerLook == 0 && w.over() {
			return
		}
	}
}

// over reports whether to stop waiting.
func (w *wait) over() bool {
	if w.finished {
		return true
	}
	failpoint.Hit(w.ctx, failpoint.InMessage)
	if !w.started {
		w.patience, w.started = w.g.NewMessagePatience(w.ctx), true
	}
	w.mu.Lock()
	w.finished = w.settled(w.call) || w.g.Disturbed()
	w.patience.Note(w.headway(w.call))
	w.mu.Unlock()
	w.expired = w.patience.Expired()
	return w.finished || w.expired != nil
}

// headway returns a number that changes when c's data moves, or a queue that c may
// be in does. A sender cannot see the receiver's queue, so every long message on the
// link counts for it; short ones only overtake it, and do not.
func (b *Box) headway(c *Call) (mark int) {
	if t := &c.send; t.pending {
		l := b.out[t.Peer]
		if mark = l.streamed; t.id == 0 {
			mark += l.announced
		}
	}
	if l := c.recv.from; l != nil {
		mark += l.streamed
	}
	return mark
}

// park waits, as the watcher when there is none, until the wait is over.
func (w *wait) park() {
	c := w.call
	w.mu.Lock()
	w.retire(c)
	w.beginIdle()
	c.parked = true
	w.parked.push(&c.parking, c)
	w.served.Add(1)
	w.rouse(w.watcher) // This call may have work left that no peer will ring for.
	w.mu.Unlock()

	for !w.over() {
		w.mu.Lock()
		w.watcher = cmp.Or(w.watcher, c)
		watching := w.watcher == c
		w.mu.Unlock()
		if watching {
			w.watch()
			break
		}
		w.pause(w.patience.Left())
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.parked.remove(&c.parking)
	if w.watcher == c || w.watcher == nil {
		w.watcher, w.relieve = nil, false
		w.rouse(w.parked.first()) // So all of them learn when the group is closed or broken.
	}
}

// retire notes that c will not poll on its own account again.
func (b *Box) retire(c *Call) {
	if c.parked {
		return
	}
	if b.polling--; b.relieve && b.polling == 0 {
		b.relieve = false
		b.rouse(b.watcher)
	}
}

// rouse wakes a parked call, unless c is nil.
func (b *Box) rouse(c *Call) {
	if c == nil {
		return
	}
	if c.signal(); c == b.watcher {
		b.ring(b.g.Rank)
	}
}

func (c *Call) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// pause waits in the Go scheduler for at most d.
func (w *wait) pause(d time.Duration) {
	c := w.call
	if c.timer == nil {
		c.timer = time.AfterFunc(d, c.signal)
	} else {
		c.timer.Reset(d)
	}
	select {
	case <-c.wake:
	case <-w.ctx.Done():
	}
	c.timer.Stop()
}

// watch serves the parked calls until this one's wait is over.
func (w *wait) watch() {
	needed, served := time.Now(), w.served.Load() // when the watcher was last of use
	for !w.over() {
		w.g.Probe()
		w.mu.Lock()
		if now := w.served.Load(); now != served {
			needed, served = time.Now(), now
		}
		needless := time.Since(needed) > standby
		relieve := w.displaced && w.polling > 0 && !needless
		w.mark, w.relieve = w.submitted, relieve
		w.mu.Unlock()

		switch {
		case !w.displaced:
			news := w.sleep()
			if needed = time.Now(); !news {
				continue
			}
		case needless:
			w.standBy(served)
		case relieve:
			w.pause(standby)
		}
		w.mu.Lock()
		w.mark = w.submitted
		w.mu.Unlock()
		w.poll()
	}
}

// standBy waits, for at most a nap, while other calls keep coming and nothing happens to a
// parked one. It never queues for the mutex, which would slow those calls down.
func (w *wait) standBy(served int64) {
	for end, busy := time.Now().Add(w.patience.Nap()), true; busy && time.Now().Before(end); {
		if w.pause(standby); w.mu.TryLock() {
			w.advance(w.plan.Eager)
			busy, w.mark = w.polling > 0 || w.mark != w.submitted, w.submitted
			w.mu.Unlock()
		}
		busy = busy && w.served.Load() == served && w.ctx.Err() == nil
	}
}

// sleep sleeps once on the bell, and meanwhile shows huddle inspect what for. It
// reports whether there is news.
func (w *wait) sleep() (news bool) {
	w.mu.Lock()
	t, trace := &w.call.recv, &w.g.Me.Trace
	if !t.pending {
		t = &w.call.send
	}
	trace.Waiting, trace.Peer, trace.Tag = uint32(t.Kind), int32(t.Peer), int32(t.Tag)
	w.mu.Unlock()
	slept := w.call.waiter.Sleep(w.ctx, &w.g.Me.Mail, w.patience.Nap(), w.step)
	trace.Waiting = 0
	return !slept || w.step()
}
