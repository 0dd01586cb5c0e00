package mail

import (
	"time"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/stopwatch"
)

// firstLooks is how many looks in a row must find nothing before the clock is read.
const firstLooks = 32

// A Report says how a call went.
type Report struct {
	Waited     time.Duration
	Bytes      int // of the longer of its messages
	Rendezvous bool
}

// idleness is the part of a wait in which nothing has moved.
type idleness struct {
	looks  int
	since  time.Duration // 0 while it is not being timed
	waited time.Duration // before that
	peer   int           // the last that the call still needed
	unseen bool          // no caller is waiting
	shown  bool          // to huddle top
}

// noteLook follows a look at the box.
func (w *wait) noteLook(moved bool) {
	w.looks++
	if moved {
		w.endIdle()
	} else if w.looks >= firstLooks || w.g.Plan.Crowd > 1 {
		w.beginIdle()
	}
}

// beginIdle starts the timing, unless it is running. huddle top sees one wait in progress at a
// time, so one that is hidden tries again.
func (w *wait) beginIdle() {
	c := w.call
	if w.since != 0 && w.shown || w.unseen || !c.pending() {
		return
	}
	if w.since == 0 {
		w.since = stopwatch.Now()
	}
	w.peer = c.awaited().Peer
	meter := &w.g.Me.Meter
	w.shown = w.shown || meter.MailSince.Load() == 0
	if w.shown {
		meter.MailPeer.Store(int64(w.peer))
		meter.MailSince.Store(int64(w.since - w.waited))
	}
}

func (w *wait) endIdle() {
	w.looks = 0
	if w.since != 0 {
		w.waited += stopwatch.Now() - w.since
		w.since = 0
	}
}

// charge ends the timing. A wildcard has waited for the rank whose message it got, if any.
func (w *wait) charge() Report {
	w.endIdle()
	if w.peer == Any && w.call.recv.succeeded() {
		w.peer = w.call.recv.status.Source
	}
	if w.waited > 0 {
		w.g.MailWaited.Add(int64(w.waited))
		if w.peer != Any {
			w.g.Charge(w.peer, w.waited)
		}
	}
	if w.shown {
		w.g.Me.Meter.MailSince.Store(0)
	}
	c := w.call
	r := Report{Waited: w.waited, Rendezvous: c.send.id != 0 || c.recv.id != 0}
	if !c.pending() && c.failure() == nil {
		w.count(&r, &c.send.Request, &c.recv.Request, c.recv.status)
	}
	return r
}

// count notes a call that has succeeded, in its report and for huddle top.
func (b *Box) count(r *Report, send, recv *Request, status Status) {
	if send != nil {
		r.Bytes = len(send.Data)
	}
	if recv != nil && recv.Kind == layout.Recv {
		r.Bytes = max(r.Bytes, status.Count*recv.Elem.Size())
	}
	meter := &b.g.Me.Meter
	meter.Messages++
	meter.MessageBytes += uint64(r.Bytes)
}
