package mail

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/huddle/huddle/internal/core/fault"
)

// maxCloned bounds the copies that a Box keeps of sends whose callers have gone.
const maxCloned = 64 << 20

// giveUp takes back what is still pending of the call, and returns the call's
// error. failure is that of a half that has ended.
func (w *wait) giveUp(failure error) error {
	send, recv := &w.call.send, &w.call.recv
	groupErr := w.g.Err(w.ctx)
	var late *fault.Fault
	if w.expired != nil {
		late = w.late()
	}
	// If one half is through and the other must be taken back, the caller can neither
	// count on the call nor repeat it.
	halfDone := failure == nil && (send.succeeded() || recv.succeeded())
	clean := !halfDone
	if recv.pending && !w.cancelRecv(recv) {
		clean, late = false, w.interrupted(recv, "from", recv.status.Source, recv.status.Tag, recv.size())
	}
	switch {
	case !send.pending:
	case failure != nil && groupErr == nil && !w.sending(send) && len(send.Data) <= maxCloned-w.cloned:
		// The receive failed, but the peer may be counting on the send, or be in
		// the same position. Let it finish as if it had been short.
		send.Data = bytes.Clone(send.Data)
	case w.cancelSend(send):
		clean = clean && failure == nil
	default:
		clean, late = false, w.interrupted(send, "to", send.Peer, send.Tag, len(send.Data))
	}
	if clean && groupErr == nil {
		w.advance(w.plan.Eager)
	}
	w.ring(w.g.Rank) // This call may have held others up, and the driver may be asleep.
	*recv = transfer{}
	if send.pending && w.g.Enter() {
		w.cloned += len(send.Data)
		go w.linger(w.call, len(send.Data))
	} else {
		w.recycle(w.call)
	}

	switch {
	case groupErr != nil:
		return groupErr
	case clean && failure != nil:
		return failure
	case clean:
		return late
	case late != nil:
		if halfDone {
			late.Text += "; the other half of the SendRecv is done"
		}
		late.Text += "; the Comm is now broken"
		return w.g.Expire(w.ctx, late)
	case errors.Is(failure, fault.ErrMismatch): // That would invite a retry.
		return w.g.Abort(fmt.Errorf("a SendRecv's receive failed, and its send is too long to finish from a copy: %s", failure.Error()))
	}
	return w.g.Fail(failure)
}

// linger sees through a send that no caller is waiting for, and leaves the group.
func (b *Box) linger(c *Call, cloned int) {
	defer b.g.Leave()
	b.mu.Lock()
	defer b.mu.Unlock()
	for c.pending() && !b.g.Disturbed() {
		w := wait{Box: b, ctx: context.Background(), call: c, idleness: idleness{unseen: true}}
		w.run()
	}
	b.cloned -= cloned
	b.recycle(c)
}

// sending reports whether a send's data has begun to move, and has not all gone.
func (b *Box) sending(t *transfer) bool { return t.pending && b.out[t.Peer].streaming == t }

// receiving is the same for a receive.
func (t *transfer) receiving() bool {
	m := t.offer
	return t.filling() || m != nil && m.link.shared.Grant.Load() == 2*m.ID+1
}

// explain returns the group's error in place of a loss: the peer may have left only
// because the group is broken.
func (b *Box) explain(ctx context.Context, err error) error {
	if err != nil && errors.Is(err, fault.ErrPeerLost) {
		return cmp.Or(b.g.Err(ctx), err)
	}
	return err
}

// interrupted describes a wait that has expired in the middle of a message. It returns
// nil if the wait has ended for another reason.
func (w *wait) interrupted(t *transfer, way string, peer, tag, size int) *fault.Fault {
	if w.expired == nil {
		return nil
	}
	return fault.Cancelled(w.ctx, w.expired, []int{peer},
		fmt.Sprintf("the message %s rank %d with tag %d was under way, with %d of %d bytes moved", way, peer, tag, t.moved, size))
}

// late describes a wait that has expired before its message began to move.
func (w *wait) late() *fault.Fault {
	if t := &w.call.recv; t.pending {
		from, state := w.senders(t), "not sent a message with "+t.tagText()+w.otherTag(t)
		if m := w.holdup(t); m != nil {
			from, state = []int{m.link.peer}, fmt.Sprintf("offered a message with tag %d, but not begun to send it", m.Tag)
		}
		return w.g.GaveUp(w.expired, from, fault.Have(from)+" "+state, &w.timeout)
	}
	t := &w.call.send
	to := []int{t.Peer}
	f := w.g.GaveUp(w.expired, to, fmt.Sprintf("%s not received the message with tag %d", fault.Have(to), t.Tag), &w.timeout)
	if w.call.recv.call == nil && w.g.LinksTo(w.g.Rank)[t.Peer].Load() != 0 && errors.Is(w.expired, context.DeadlineExceeded) {
		f.Text += "; if it is sending to this rank first, use SendRecv or StartSend"
	}
	return f
}

// holdup returns the offer that a receive waits for, if there is one: its own, or one that
// keeps it from a message, perhaps by way of other receives.
func (b *Box) holdup(t *transfer) *message {
	for !t.filling() {
		m := b.unexpected[t.key()].first()
		if m == nil || b.firstFor(m) == t {
			return m
		}
		t = b.firstFor(m)
	}
	return nil
}

// unfinished is the error for a message whose sender left in the middle of it.
func (b *Box) unfinished(l *inLink) error {
	f := b.g.Loss(l.peer)
	f.Text += " before its send had finished; if that was a StartSend, it must wait for it"
	return f
}

// neverSent is the error for a hopeless receive. A wrong tag is a likely cause.
func (b *Box) neverSent(t *transfer) error {
	f := b.g.Loss(b.senders(t)...)
	f.Text += " without sending a message with " + t.tagText() + b.otherTag(t)
	return f
}

// otherTag mentions a message that t would have matched but for its tag, if there is one.
func (b *Box) otherTag(t *transfer) string {
	m := b.unexpected[key{int32(t.Peer), Any}].first()
	if m == nil {
		return ""
	}
	return fmt.Sprintf(" (one from rank %d with tag %d is unreceived)", m.link.peer, m.Tag)
}

func (t *transfer) tagText() string {
	if t.Tag == Any {
		return "any tag"
	}
	return fmt.Sprint("tag ", t.Tag)
}

// senders returns the peers that could send t its message.
func (b *Box) senders(t *transfer) []int {
	if t.Peer != Any {
		return []int{t.Peer}
	}
	return b.g.Where(func(member int) bool { return member != b.g.Rank || b.g.Size == 1 })
}
