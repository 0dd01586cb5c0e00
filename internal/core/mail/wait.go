package mail

import (
	"context"
	"runtime"
	"time"

	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/machine/stopwatch"
)

// Of the goroutines that wait in a Box, at most one is the driver, which advances every call.
// The others stay in the Go scheduler, so that thousands of them do not take a thread each.
//
//	         news                      other calls keep coming
//	asleep ───────→ polling ─────────────────────────────────→ standingBy
//	       ←───────  ↑   │                                         │
//	       no news   │   │ a later call begins to wait             │ those calls pause, or a
//	                 │   ↓ (also when asleep)                      │ waiting one gets on
//	    no driver    └─ parked ←───────────────────────────────────┘
//
// The latest call drives, since it is the likeliest to have a caller who needs it soon. When
// the driver's wait ends, the latest of the rest takes over. In a run of short calls beside a
// receive that waits long, that would wake a goroutine after each. So such a receive stands
// by: nobody wakes it, and it looks in on its own.
type state uint8

const (
	parked     state = iota // in the Go scheduler, until it is woken
	polling                 // the driver, spinning and then yielding
	asleep                  // the driver, on the member's bell
	standingBy              // in the Go scheduler, for a standbyTick at a time
)

const (
	standbyTick = time.Millisecond
	// Calls that come closer together than this would notice the cost of a change of driver.
	busyGap = 100 * time.Microsecond
	// A driver that keeps moving data looks at its context and the clock once in this many rounds.
	roundsPerCheck = 8
)

type waiters struct {
	waiting list[Call]
	driver  *Call
	served  int  // counts what has happened to calls other than the latest
	woken   bool // a call has been woken, and the driver has not yet let it run
}

// A wait is one goroutine's wait for a call. Its methods are called with the mutex held.
type wait struct {
	*Box
	ctx     context.Context
	call    *Call
	timeout group.Timer
	timing  bool // timeout has been started
	expired error
	stop    bool // at the last look, the wait had ended or another call was driving
	idleness

	// When review last ran, and the box's counts then.
	reviewed              time.Duration
	callsThen, servedThen int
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
	w.run()
	*report = w.charge()
	status, err := c.recv.status, c.failure()
	if c.pending() {
		return status, w.giveUp(err)
	}
	if c.send.wary {
		c.bringHome()
	}
	b.recycle(c)
	return status, b.explain(ctx, err)
}

// run is the one place where a message call waits, until the wait has ended or expired.
func (w *wait) run() {
	c := w.call
	if w.ended() {
		return
	}
	w.waiting.push(&c.waiting, c)
	if w.driver == nil || w.driver.number < c.number {
		w.handTo(c)
		w.poll()
	}
	for !w.ended() && w.inTime() {
		w.review()
		switch c.state {
		case polling:
			w.poll()
		case asleep:
			w.sleep()
		case parked:
			w.park(w.timeout.Left())
		case standingBy:
			w.park(standbyTick)
			w.g.Probe()
			w.advance(w.plan.Eager)
		}
	}
	w.waiting.remove(&c.waiting)
	w.resign(c, parked)
}

// ended reports whether the call is done, or one half has failed and the other is not under
// way, or the group is closed or broken.
func (w *wait) ended() bool {
	c := w.call
	return !c.pending() || c.failure() != nil && !w.sending(&c.send) && !c.recv.receiving() || w.g.Disturbed()
}

// inTime reports whether the wait may go on. It lets go of the mutex, since a context may run
// the program's code.
func (w *wait) inTime() bool {
	progress := w.progressOf(w.call)
	w.mu.Unlock()
	failpoint.Hit(w.ctx, failpoint.InMessage)
	if !w.timing {
		w.timeout, w.timing = group.NewTimer(w.ctx, w.g.Timeouts().Messages), true
	}
	w.timeout.Note(progress)
	w.expired = w.timeout.Expired()
	w.mu.Lock()
	return w.expired == nil && !w.ended()
}

// progressOf returns a number that changes when c's data moves, or a queue that c may
// be in does. A sender cannot see the receiver's queue, so every long message on the
// link counts for it; short ones only overtake it, and do not.
func (b *Box) progressOf(c *Call) (mark int) {
	if t := &c.send; t.pending {
		mark = b.out[t.Peer].streamed
		if t.id == 0 {
			mark += b.out[t.Peer].announced
		}
	}
	if l := c.recv.from; l != nil {
		mark += l.streamed
	}
	return mark
}

// handTo makes c the driver, and parks the one before.
func (b *Box) handTo(c *Call) {
	if old := b.driver; old != nil {
		b.wake(old)
		old.state = parked
	}
	b.driver, c.state = c, polling
}

// resign gives c a state in which it does not drive. If that leaves no driver, the latest
// waiting call becomes it, unless that one is standing by.
func (b *Box) resign(c *Call, s state) {
	c.state = s
	if b.driver == c {
		b.driver = nil
	}
	if next := b.waiting.last(); b.driver == nil && next != nil && next.state != standingBy {
		b.wake(next)
		b.handTo(next)
	}
}

// review decides, once in a standbyTick, whether the call stands by.
func (w *wait) review() {
	c, passed := w.call, stopwatch.Now()-w.reviewed
	if c.state == parked || passed < standbyTick {
		return
	}
	busy := time.Duration(w.submitted-w.callsThen)*busyGap > passed && w.served == w.servedThen
	if busy && c == w.driver {
		w.served++ // Any other that is standing by can now stop.
		w.resign(c, standingBy)
	} else if !busy && c != w.driver {
		w.resign(c, parked)
	}
	w.reviewed, w.callsThen, w.servedThen = w.reviewed+passed, w.submitted, w.served
}

// wake makes c's goroutine look again, in whichever way it is waiting.
func (b *Box) wake(c *Call) {
	if c.state == asleep {
		b.ring(b.g.Rank)
	} else if c.state != polling {
		c.signal()
	}
}

func (c *Call) signal() {
	select {
	case c.wakeup <- struct{}{}:
	default:
	}
}

// look advances the box once, if the call is still the driver. It reports whether there is
// news: something has moved, or the call must stop. Unlike the other methods, it takes the mutex.
func (w *wait) look() bool {
	w.mu.Lock()
	before, woken := w.moves, false
	if w.call == w.driver && w.call.pending() {
		w.advance(w.plan.Eager)
		woken, w.woken = w.woken, false
	}
	moved := w.moves != before
	w.stop = w.call != w.driver || w.ended()
	w.noteLook(moved)
	w.mu.Unlock()
	if woken && !w.stop {
		runtime.Gosched() // The woken goroutine is queued behind this one.
	}
	return moved || w.stop
}

// poll drives for a few rounds, each of which lasts until something moves. If nothing does
// for a while, the driver falls asleep.
func (w *wait) poll() {
	w.mu.Unlock()
	news := w.call.poller.Poll(w.look)
	for round := 1; round < roundsPerCheck && news && !w.stop; round++ {
		news = w.call.poller.Poll(w.look)
	}
	w.mu.Lock()
	if !news && w.call == w.driver {
		w.call.state = asleep
	}
}

// sleep sleeps once on the bell, and meanwhile shows huddle inspect what for. With news,
// the driver polls again.
func (w *wait) sleep() {
	c, t, trace := w.call, w.call.awaited(), &w.g.Me.Trace
	trace.Waiting, trace.Peer, trace.Tag = uint32(t.Kind), int32(t.Peer), int32(t.Tag)
	w.beginIdle()
	w.mu.Unlock()
	w.g.Probe()
	news := !w.g.Sleep(w.ctx, &w.g.Me.Mail, w.timeout.Nap(), w.look) || w.look()
	w.mu.Lock()
	if news && c == w.driver {
		c.state = polling
	}
	if c == w.driver || w.driver == nil || w.driver.state != asleep {
		trace.Waiting = 0
	}
}

// park waits in the Go scheduler for at most d.
func (w *wait) park(d time.Duration) {
	c := w.call
	w.beginIdle()
	w.mu.Unlock()
	defer w.mu.Lock()
	if c.timer == nil {
		c.timer = time.AfterFunc(d, c.signal)
	}
	c.timer.Reset(d)
	defer c.timer.Stop()
	select {
	case <-c.wakeup:
	case <-w.ctx.Done():
	}
}
