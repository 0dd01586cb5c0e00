//go:build linux && (amd64 || arm64)

package failtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// longMessage takes many chunks or strides.
const longMessage = 8 << 20

// A frozen call stands still inside the library, as a stopped rank's would.
type frozen struct {
	stopped chan struct{}
	resume  func()
	cancel  func()
	result  chan error
}

// freeze starts call, and stops it the first time that it waits while when is true.
func freeze(t *testing.T, ctx context.Context, when func() bool, call func(context.Context) error) *frozen {
	ctx, cancel := context.WithCancel(ctx)
	resumed := make(chan struct{})
	f := &frozen{make(chan struct{}), sync.OnceFunc(func() { close(resumed) }), cancel, make(chan error, 1)}
	t.Cleanup(f.resume)
	stop := sync.OnceFunc(func() { close(f.stopped) })
	go func() {
		defer stop()
		f.result <- call(at(ctx, failpoint.InMessage, func() {
			if when() {
				stop()
				<-resumed
			}
		}))
	}()
	return f
}

func (f *frozen) thaw() error {
	f.resume()
	return <-f.result
}

func always() bool { return true }

func ones(n int) []byte { return bytes.Repeat([]byte{1}, n) }

// offer has rank 0 offer a long message to rank 1 and freeze, with a short one behind it.
func offer(t *testing.T, ctx context.Context, comms []*collective.Comm) *frozen {
	f := freeze(t, ctx, always, func(ctx context.Context) error { return collective.Send(ctx, comms[0], ones(1<<19), 1, 0) })
	<-f.stopped
	must(t, send(ctx, comms[0], 1))
	return f
}

func counts(statuses []collective.Status, want ...int) error {
	for i, s := range statuses {
		if s.Count != want[i] {
			return fmt.Errorf("the receives got %+v, want the lengths %v", statuses, want)
		}
	}
	return nil
}

func TestOrderSurvivesACancelledReceive(t *testing.T) {
	onBoth(t, 2, func(t *testing.T, ctx context.Context, comms []*collective.Comm) {
		sender, got := offer(t, ctx, comms), make([]collective.Status, 2)
		doomed, cancel := context.WithCancel(ctx)
		first := collective.StartRecv(doomed, comms[1], make([]byte, 1<<19), 0, 0, nil)
		second := collective.StartRecv(ctx, comms[1], make([]byte, 1<<19), collective.AnySource, collective.AnyTag, &got[0])
		third := collective.StartRecv(ctx, comms[1], make([]byte, 1<<19), 0, 0, &got[1])
		cancel()
		must(t, want(first.Wait(), context.Canceled, []int{0}, "not begun to send"), sender.thaw(), collective.WaitAll(second, third))
		must(t, counts(got, 1<<19, 1), barrier(ctx, comms))
	})
}

func TestOrderSurvivesACancelledSend(t *testing.T) {
	onBoth(t, 2, func(t *testing.T, ctx context.Context, comms []*collective.Comm) {
		sender, got := offer(t, ctx, comms), make([]collective.Status, 2)
		first := collective.StartRecv(ctx, comms[1], make([]byte, 1<<19), 0, 0, &got[0])
		second := collective.StartRecv(ctx, comms[1], make([]byte, 1<<19), 0, 0, &got[1])
		sender.cancel()
		must(t, want(sender.thaw(), context.Canceled, []int{1}), collective.Send(ctx, comms[0], ones(2), 1, 0), collective.WaitAll(first, second))
		must(t, counts(got, 1, 2), barrier(ctx, comms))
	})
}

func TestAStalledOfferBlocksNoOtherTag(t *testing.T) {
	onBoth(t, 2, func(t *testing.T, ctx context.Context, comms []*collective.Comm) {
		sender := offer(t, ctx, comms)
		must(t, collective.Send(ctx, comms[0], ones(1), 1, 1))
		stalled := collective.StartRecv(ctx, comms[1], make([]byte, 1<<19), 0, 0, nil)
		_, err := collective.Recv(ctx, comms[1], ones(1), 0, 1)
		must(t, err, sender.thaw(), stalled.Wait())
	})
}

// The last receive's message has arrived. But the second could take it, and waits behind the first.
func TestReceiveBehindAStalledOfferBlamesItsSender(t *testing.T) {
	onBoth(t, 3, func(t *testing.T, ctx context.Context, comms []*collective.Comm) {
		sender := offer(t, ctx, comms)
		first := collective.StartRecv(ctx, comms[1], make([]byte, 1<<19), 0, 0, nil)
		second := collective.StartRecv(ctx, comms[1], make([]byte, 1<<19), collective.AnySource, collective.AnyTag, nil)
		must(t, collective.Send(ctx, comms[2], ones(1), 1, 5))
		_, err := collective.Recv(expiring(ctx, failpoint.InMessage, 1), comms[1], ones(1), 2, 5)
		must(t, want(err, context.DeadlineExceeded, []int{0}, "tag 0, but not begun to send"), sender.thaw(), collective.WaitAll(first, second))
	})
}

// Rank 2's messages, short and long, go to the receives in order. Rank 0's waits for the last.
func TestAStalledOfferHoldsUpNoSeriesOfWildcards(t *testing.T) {
	onBoth(t, 3, func(t *testing.T, ctx context.Context, comms []*collective.Comm) {
		sender := freeze(t, ctx, always, func(ctx context.Context) error { return collective.Send(ctx, comms[0], ones(1<<19), 1, 0) })
		<-sender.stopped
		got, works := make([]collective.Status, 4), make([]*collective.Work, 4)
		for i := range works {
			works[i] = collective.StartRecv(ctx, comms[1], make([]byte, 1<<19), collective.AnySource, 0, &got[i])
		}
		for i, n := range []int{1, 1 << 18, 3} {
			must(t, collective.Send(ctx, comms[2], ones(n), 1, 0), works[i].Wait())
		}
		must(t, sender.thaw(), works[3].Wait())
		must(t, counts(got, 1, 1<<18, 3, 1<<19), barrier(ctx, comms))
	})
}

// If the offer is withdrawn, the wildcard must get the first of rank 2's messages.
func TestANamedReceiveDoesNotOvertakeAWildcard(t *testing.T) {
	onBoth(t, 3, func(t *testing.T, ctx context.Context, comms []*collective.Comm) {
		sender := freeze(t, ctx, always, func(ctx context.Context) error { return collective.Send(ctx, comms[0], ones(1<<19), 1, 0) })
		<-sender.stopped
		got := make([]collective.Status, 2)
		wildcard := collective.StartRecv(ctx, comms[1], make([]byte, 1<<19), collective.AnySource, 0, &got[0])
		named := collective.StartRecv(ctx, comms[1], ones(2), 2, 0, &got[1])
		must(t, collective.Send(ctx, comms[2], ones(1), 1, 0), collective.Send(ctx, comms[2], ones(2), 1, 0))
		sender.cancel()
		must(t, want(sender.thaw(), context.Canceled, []int{1}), collective.WaitAll(wildcard, named))
		must(t, counts(got, 1, 2), barrier(ctx, comms))
	})
}

// A halfSent is a long message from rank 0 to rank 1, whose sender is frozen part of
// the way through.
type halfSent struct {
	ctx              context.Context
	comms            []*collective.Comm
	dst              []byte
	sender, receiver *frozen
}

func midway(t *testing.T, test func(*testing.T, halfSent)) {
	t.Parallel()
	for _, memory := range []string{"ordinary", "alloc"} {
		t.Run(memory, func(t *testing.T) {
			onBoth(t, 2, func(t *testing.T, ctx context.Context, comms []*collective.Comm) {
				m := halfSent{ctx: ctx, comms: comms, dst: make([]byte, longMessage)}
				if memory == "alloc" {
					m.dst = allocLong(t, comms[1])
				}
				m.receiver = freeze(t, ctx, func() bool { return false }, receiveLong(comms[1], m.dst))
				m.sender = freeze(t, ctx, func() bool { return begun(m.dst) }, sendLong(comms[0]))
				<-m.sender.stopped
				test(t, m)
			})
		})
	}
}

// begun peeks at a buffer that a call is filling.
//
//go:norace
func begun(dst []byte) bool { return dst[0] != 0 }

func allocLong(t *testing.T, c *collective.Comm) []byte {
	buf, err := collective.Alloc[byte](c, longMessage)
	must(t, err)
	t.Cleanup(func() { must(t, collective.Free(c, buf)) })
	return buf
}

func sendLong(c *collective.Comm) func(context.Context) error {
	return func(ctx context.Context) error { return collective.Send(ctx, c, ones(longMessage), 1, 5) }
}

func receiveLong(c *collective.Comm, dst []byte) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := collective.Recv(ctx, c, dst, collective.AnySource, 5)
		return err
	}
}

// thawLate thaws the sender of a receive that has failed, and checks that it leaves dst alone.
func (m halfSent) thawLate(t *testing.T) error {
	clear(m.dst)
	err := m.sender.thaw()
	if bytes.IndexByte(m.dst, 1) >= 0 {
		t.Error("the sender has written to the buffer of a call that had returned")
	}
	return err
}

func TestReceiveThatExpiresMidwaySaysSo(t *testing.T) {
	midway(t, func(t *testing.T, m halfSent) {
		must(t, collective.Send(m.ctx, m.comms[1], ones(1), 1, 5)) // Another message that it matches is queued.
		_, _, err := collective.TryProbe[byte](m.comms[1], 1, 5)
		must(t, err)
		m.receiver.cancel()
		err = m.receiver.thaw()
		must(t, want(err, context.Canceled, []int{0}, "from rank 0 with tag 5 was under way", "the Comm is now broken"), stuckOn(m.ctx, m.comms[1], err),
			want(m.thawLate(t), collective.ErrAborted, []int{1}, "was under way"))
	})
}

func TestSendThatExpiresMidwaySaysSo(t *testing.T) {
	midway(t, func(t *testing.T, m halfSent) {
		m.sender.cancel()
		must(t, want(m.sender.thaw(), context.Canceled, []int{1}, "to rank 1 with tag 5 was under way", "the Comm is now broken"),
			want(m.receiver.thaw(), collective.ErrAborted, []int{0}))
	})
}

func TestSenderThatClosesMidwayFailsTheReceive(t *testing.T) {
	midway(t, func(t *testing.T, m halfSent) {
		m.comms[0].Close()
		must(t, want(m.receiver.thaw(), collective.ErrPeerLost, []int{0}, "before its send had finished"), want(m.thawLate(t), collective.ErrClosed, nil))
	})
}

func TestReceiverThatClosesMidwayFailsTheSend(t *testing.T) {
	midway(t, func(t *testing.T, m halfSent) {
		m.comms[1].Close()
		must(t, want(m.receiver.thaw(), collective.ErrClosed, nil), want(m.thawLate(t), collective.ErrPeerLost, []int{1}))
	})
}

// The sender finishes while the receiver stands still, so it must be writing to the
// receiver's buffer. That it then leaves does not fail the receive.
func TestLongMessageToAllocIsCopiedOnce(t *testing.T) {
	onBoth(t, 2, func(t *testing.T, ctx context.Context, comms []*collective.Comm) {
		dst, sender := allocLong(t, comms[1]), freeze(t, ctx, always, sendLong(comms[0]))
		<-sender.stopped
		receiver := freeze(t, ctx, always, receiveLong(comms[1], dst))
		<-receiver.stopped
		must(t, sender.thaw(), comms[0].Close(), receiver.thaw())
		if !bytes.Equal(dst, ones(longMessage)) {
			t.Error("the message is wrong")
		}
	})
}

func TestPendingStartRecvEndsWithItsComm(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		end  func(comms []*collective.Comm)
		kind error
	}{
		"close":       {func(comms []*collective.Comm) { comms[0].Close() }, collective.ErrClosed},
		"peer closes": {func(comms []*collective.Comm) { comms[1].Close() }, collective.ErrPeerLost},
		"peer aborts": {func(comms []*collective.Comm) { comms[1].Abort(nil) }, collective.ErrAborted},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, 2, func(t *testing.T, ctx context.Context, comms []*collective.Comm) {
				var works []*collective.Work
				for tag := range 8 {
					parked := make(chan struct{})
					from := []int{1, collective.AnySource}[tag%2]
					works = append(works, collective.StartRecv(trip(ctx, failpoint.InMessage, func() { close(parked) }), comms[0], ones(1), from, tag, nil))
					<-parked
				}
				test.end(comms)
				for _, w := range works {
					must(t, want(w.Wait(), test.kind, nil))
				}
				_, _, err := collective.TryProbe[byte](comms[0], 1, 0)
				must(t, want(err, test.kind, nil))
			})
		})
	}
}

func TestExpiredStartRecvBreaksNothing(t *testing.T) {
	onBoth(t, 2, func(t *testing.T, ctx context.Context, comms []*collective.Comm) {
		dst, err := collective.Alloc[byte](comms[0], 1)
		must(t, err)
		late := collective.StartRecv(expiring(ctx, failpoint.InMessage, 1), comms[0], ones(1), 1, 0, nil)
		patient := collective.StartRecv(ctx, comms[0], dst, 1, 0, nil)
		must(t, want(late.Wait(), context.DeadlineExceeded, []int{1}, "has not sent"), collective.Free(comms[0], dst),
			send(ctx, comms[1], 0), patient.Wait(), barrier(ctx, comms))
	})
}

func TestKilledBesideBackgroundReceives(t *testing.T) {
	t.Parallel()
	outlive(t, ranktest.Start(t, 3, nil, ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
		switch c.Rank() {
		case 1:
			return errors.Join(recv(ctx, c, 0), send(ctx, c, 0))
		case 2:
			return errors.Join(send(ctx, c, 0), collective.Send(trip(ctx, failpoint.InMessage, die), c, ones(longMessage), 0, 1))
		}
		works := []*collective.Work{collective.StartRecv(ctx, c, ones(1), 1, 0, nil), collective.StartRecv(ctx, c, ones(1), 2, 7, nil)}
		i, err := collective.WaitAny(works...)
		if err := want(err, collective.ErrPeerLost, []int{2}); err != nil || i != 1 {
			return errors.Join(err, fmt.Errorf("work %d has ended", i))
		}
		// What it had sent is there, and what it had only offered is lost.
		_, found, err := collective.TryProbe[byte](c, 2, 0)
		if err != nil || !found {
			return errors.Join(err, errors.New("its message is gone"))
		}
		unfinished := collective.StartRecv(ctx, c, make([]byte, longMessage), 2, 1, nil).Wait()
		_, _, nothing := collective.TryProbe[byte](c, 2, 1)
		return errors.Join(want(unfinished, collective.ErrPeerLost, []int{2}, "before its send had finished"), want(nothing, collective.ErrPeerLost, []int{2}),
			recv(ctx, c, 2), send(ctx, c, 1), works[0].Wait())
	})), 2)
}

func TestLinksThatSayLittleTakeLittleMemory(t *testing.T) {
	t.Parallel()
	const size = 32
	ctx, name := bounded(t), newName()
	comms := joinedAs(t, collective.Config{Name: name, Size: size})
	for _, c := range comms {
		for to := range size {
			must(t, collective.Send(ctx, c, []int32{1}, to, 0))
		}
	}
	for _, c := range comms {
		for from := range size {
			_, err := collective.Recv(ctx, c, []int32{0}, from, 0)
			must(t, err)
		}
	}
	used, err := sharedBytes(name)
	if t.Logf("%d KiB", used>>10); err != nil || used >= 64<<20 {
		t.Errorf("the job holds %d bytes: %v", used, err)
	}
}
