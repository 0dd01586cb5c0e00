package collective_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// Lengths, in int32s, of a message that goes at once and of one that waits for its
// receive and is longer than a ring.
const shortLetter, longLetter = 10, 70000

// letter returns a message whose every element depends on id.
func letter(id, n int) []int32 {
	buf := make([]int32, n)
	for i := range buf {
		buf[i] = int32(id*1000003 + i)
	}
	return buf
}

// expectLetter receives a message, and checks that it is letter(id, want.Count)
// and that the rest of dst is untouched.
func expectLetter(ctx context.Context, c *collective.Comm, from, tag, id int, want collective.Status) error {
	dst := make([]int32, want.Count+2)
	got, err := collective.Recv(ctx, c, dst, from, tag)
	return expectSlice(expectSlice(err, []collective.Status{got}, want), dst, append(letter(id, want.Count), 0, 0)...)
}

func receiveLetter(ctx context.Context, c *collective.Comm, from, tag, id, n int) error {
	return expectLetter(ctx, c, from, tag, id, collective.Status{Source: from, Tag: tag, Count: n})
}

// conversation runs sender on rank 0 and receiver on rank 1, on both kinds of rank.
func conversation(t *testing.T, sender, receiver ranktest.Func) {
	t.Helper()
	ranktest.Each(t, 2, func(ctx context.Context, c *collective.Comm) error {
		return []ranktest.Func{sender, receiver}[c.Rank()](ctx, c)
	})
}

func TestMessagesWithOneTagArriveInOrder(t *testing.T) {
	lengths := []int{shortLetter, longLetter, 0, 1, 16383, 16384, 16385, shortLetter}
	const count = 48
	conversation(t, func(ctx context.Context, c *collective.Comm) (err error) {
		var works []*collective.Work
		for i := range count {
			if src := letter(i, lengths[i%8]); i%3 == 2 {
				err = errors.Join(err, collective.Send(ctx, c, src, 1, math.MaxInt32))
				clear(src)
			} else {
				works = append(works, collective.StartSend(ctx, c, src, 1, math.MaxInt32))
			}
		}
		return errors.Join(err, collective.WaitAll(works...))
	}, func(ctx context.Context, c *collective.Comm) (err error) {
		for i := 0; i < count && err == nil; i++ {
			from, tag := []int{0, collective.AnySource}[i%2], []int{math.MaxInt32, collective.AnyTag}[i/5%2]
			err = expectLetter(ctx, c, from, tag, i, collective.Status{Tag: math.MaxInt32, Count: lengths[i%8]})
		}
		return err
	})
}

func TestWildcardsKeepEachSendersOrder(t *testing.T) {
	const count = 20
	length := func(tag int) int { return []int{shortLetter, longLetter, 0}[tag%3] }
	ranktest.Each(t, 4, func(ctx context.Context, c *collective.Comm) (err error) {
		var works []*collective.Work
		for tag := range count {
			works = append(works, collective.StartSend(ctx, c, letter(c.Rank()*count+tag, length(tag)), 0, tag))
		}
		next := make([]int, c.Size())
		for i := 0; c.Rank() == 0 && i < count*c.Size() && err == nil; i++ {
			var s collective.Status
			if s, err = collective.Probe[int32](ctx, c, collective.AnySource, collective.AnyTag); err == nil {
				tag := next[s.Source]
				want := collective.Status{Source: s.Source, Tag: tag, Count: length(tag)}
				err = expectSlice(expectLetter(ctx, c, s.Source, collective.AnyTag, s.Source*count+tag, want), []collective.Status{s}, want)
				next[s.Source]++
			}
		}
		if err != nil {
			return err
		}
		return collective.WaitAll(works...)
	})
}

func TestSendToSelf(t *testing.T) {
	ranktest.Each(t, 2, func(ctx context.Context, c *collective.Comm) error {
		me, dst := c.Rank(), make([]int32, longLetter)
		long := collective.StartSend(ctx, c, letter(1, longLetter), me, 1)
		err := errors.Join(collective.Send(ctx, c, letter(2, shortLetter), me, 2),
			receiveLetter(ctx, c, me, 2, 2, shortLetter), receiveLetter(ctx, c, me, 1, 1, longLetter), long.Wait())
		_, exchangeErr := collective.SendRecv(ctx, c, dst, letter(3, longLetter), me, me, 3)
		return expectSlice(errors.Join(err, exchangeErr), dst, letter(3, longLetter)...)
	})
}

func TestOtherTagsDoNotBlock(t *testing.T) {
	for _, test := range []struct {
		name          string
		count, length int
	}{{"large", 8, longLetter}, {"thousands", fewer(4000, 1200), 300}} {
		t.Run(test.name, func(t *testing.T) {
			conversation(t, func(ctx context.Context, c *collective.Comm) error {
				works := make([]*collective.Work, test.count)
				for tag := range works {
					works[tag] = collective.StartSend(ctx, c, letter(tag, test.length), 1, tag)
				}
				return errors.Join(c.Barrier(ctx), collective.WaitAll(works...))
			}, func(ctx context.Context, c *collective.Comm) error {
				err := c.Barrier(ctx)
				for tag := test.count - 1; tag >= 0 && err == nil; tag-- {
					err = receiveLetter(ctx, c, 0, tag, tag, test.length)
				}
				return err
			})
		})
	}
}

// The receiver waits for the last of 32 MiB of short messages, so it has to look at
// all the others. It may hold 1 MiB of them; the rest must wait at the sender.
func TestUnmatchedMessagesUseBoundedMemory(t *testing.T) {
	const count, length, limit = 1024, 8192, 1 << 20
	conversation(t, func(ctx context.Context, c *collective.Comm) error {
		src, works := letter(5, length), make([]*collective.Work, count)
		for i := range works {
			works[i] = collective.StartSend(ctx, c, src, 1, 0)
		}
		err := errors.Join(c.Barrier(ctx), collective.Send(ctx, c, letter(6, 1), 1, 1))
		select {
		case <-works[limit/(4*length)].Done():
			err = errors.Join(err, errors.New("a send past the limit has not waited"))
		default:
		}
		err = errors.Join(err, c.Barrier(ctx), collective.WaitAll(works...), c.Barrier(ctx))
		// The credit has come back, so this does not wait for its receive.
		return errors.Join(err, collective.Send(ctx, c, src, 1, 2), c.Barrier(ctx))
	}, func(ctx context.Context, c *collective.Comm) error {
		err := c.Barrier(ctx)
		before := liveHeap()
		err = errors.Join(err, receiveLetter(ctx, c, 0, 1, 6, 1))
		// Between goroutines the heap also holds what the pending sends allocate as they begin to wait.
		if grown := liveHeap() - before; grown > 3*limit {
			err = errors.Join(err, fmt.Errorf("the heap has grown by %d bytes", grown))
		}
		err = errors.Join(err, c.Barrier(ctx))
		for dst, i := make([]int32, length), 0; i < count && err == nil; i++ {
			dst[length-1] = 0
			_, err = collective.Recv(ctx, c, dst, 0, 0)
			err = expectSlice(err, dst[length-1:], 5*1000003+length-1)
		}
		if err != nil {
			return err
		}
		return errors.Join(c.Barrier(ctx), c.Barrier(ctx), receiveLetter(ctx, c, 0, 2, 5, length))
	})
}

func TestMessagesBesideEachOtherAndCollectives(t *testing.T) {
	const tags = 4
	rounds := fewer(24, 6)
	length := func(i int) int { return []int{shortLetter, longLetter, 16000}[i%3] }
	ranktest.Each(t, 3, func(ctx context.Context, c *collective.Comm) error {
		var wg sync.WaitGroup
		repeat := func(f func(i int) error) {
			wg.Go(func() {
				for i := range rounds {
					if err := f(i); err != nil {
						c.Abort(err)
					}
				}
			})
		}
		for tag := range tags {
			to, from := (c.Rank()+tag)%3, (c.Rank()+3*tags-tag)%3
			repeat(func(i int) error { return collective.Send(ctx, c, letter(i*tags+tag, length(i+tag)), to, tag) })
			repeat(func(i int) error { return receiveLetter(ctx, c, from, tag, i*tags+tag, length(i+tag)) })
		}
		repeat(func(i int) error {
			return plainTrial(collectiveOperations[i%len(collectiveOperations)], 9000, i).run(ctx, c)
		})
		wg.Wait()
		return c.Barrier(ctx) // It reports any Abort.
	})
}

func TestReceiversShareOneTag(t *testing.T) {
	const receivers, each = 4, 12
	conversation(t, func(ctx context.Context, c *collective.Comm) error {
		var works []*collective.Work
		for id := range receivers * each {
			works = append(works, collective.StartSend(ctx, c, letter(id, []int{shortLetter, longLetter}[id%2]), 1, 0))
		}
		return collective.WaitAll(works...)
	}, func(ctx context.Context, c *collective.Comm) error {
		var wg sync.WaitGroup
		ids, errs := make([][]int, receivers), make([]error, receivers)
		for r := range receivers {
			wg.Go(func() {
				for dst := make([]int32, longLetter); len(ids[r]) < each && errs[r] == nil; {
					s, err := collective.Recv(ctx, c, dst, collective.AnySource, 0)
					id := int(dst[0] / 1000003)
					ids[r], errs[r] = append(ids[r], id), expectSlice(err, dst[:s.Count], letter(id, s.Count)...)
				}
				if !slices.IsSorted(ids[r]) {
					errs[r] = errors.Join(errs[r], fmt.Errorf("one goroutine got %v", ids[r]))
				}
			})
		}
		wg.Wait()
		all := slices.Concat(ids...)
		slices.Sort(all)
		return expectSlice(errors.Join(errs...), []int{len(slices.Compact(all))}, receivers*each)
	})
}

func TestCancelledSendIsNeverReceived(t *testing.T) {
	// In odd rounds the receiver has seen the message before it is cancelled.
	const rounds = 4
	length := func(round int) int { return []int{longLetter, shortLetter}[round/2] }
	conversation(t, func(ctx context.Context, c *collective.Comm) (err error) {
		for round := 0; round < rounds && err == nil; round++ {
			doomed, cancel := context.WithCancel(ctx)
			w := collective.StartSend(doomed, c, letter(99, longLetter+1), 1, 0)
			err = c.Barrier(ctx)
			cancel()
			err = errors.Join(err, expectError(w.Wait(), context.Canceled, nil), c.Barrier(ctx), collective.Send(ctx, c, letter(round, length(round)), 1, 0))
		}
		return err
	}, func(ctx context.Context, c *collective.Comm) (err error) {
		for round := 0; round < rounds && err == nil; round++ {
			if round%2 == 1 {
				_, err = collective.Probe[int32](ctx, c, 0, 0)
			}
			err = errors.Join(err, c.Barrier(ctx), c.Barrier(ctx), receiveLetter(ctx, c, 0, 0, round, length(round)))
		}
		return err
	})
}

func TestExpiredReceiveTakesNothing(t *testing.T) {
	conversation(t, func(ctx context.Context, c *collective.Comm) error {
		return errors.Join(c.Barrier(ctx), collective.Send(ctx, c, letter(1, longLetter), 1, 0))
	}, func(ctx context.Context, c *collective.Comm) error {
		short, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		defer cancel()
		_, err := collective.Recv(short, c, make([]int32, longLetter), 0, 0)
		return errors.Join(expectError(err, context.DeadlineExceeded, nil), c.Barrier(ctx), receiveLetter(ctx, c, 0, 0, 1, longLetter))
	})
}

func TestMessagesOutliveTheirSender(t *testing.T) {
	const count = 20
	conversation(t, func(ctx context.Context, c *collective.Comm) (err error) {
		for i := range count {
			err = errors.Join(err, collective.Send(ctx, c, letter(i, 100*i), 1, i%2))
		}
		return err
	}, func(ctx context.Context, c *collective.Comm) error {
		_, err := collective.Probe[int32](ctx, c, 0, 7) // It ends when the sender has gone.
		err = expectError(err, collective.ErrPeerLost, []int{0})
		for i := range count {
			id := 2*i%count + 2*i/count // the even ones first
			err = errors.Join(err, expectLetter(ctx, c, []int{0, collective.AnySource}[i%2], id%2, id, collective.Status{Tag: id % 2, Count: 100 * id}))
		}
		_, lastErr := collective.Recv[int32](ctx, c, nil, collective.AnySource, collective.AnyTag)
		return errors.Join(err, expectError(lastErr, collective.ErrPeerLost, []int{0}))
	})
}

// A meddler is a context that acts when a call first asks whether it has ended.
type meddler struct {
	context.Context
	act func()
}

func (m meddler) Err() error {
	m.act()
	return m.Context.Err()
}

// The sender is closed just after its call has begun, and the receiver gives it up for lost.
func TestSendOvertakenByCloseFails(t *testing.T) {
	for name, send := range map[string]ranktest.Func{
		"Send": func(ctx context.Context, c *collective.Comm) error { return collective.Send(ctx, c, []int32{1}, 1, 0) },
		"StartSend": func(ctx context.Context, c *collective.Comm) error {
			return collective.StartSend(ctx, c, []int32{1}, 1, 0).Wait()
		},
	} {
		comms, err := collective.Local(2)
		if err != nil {
			t.Fatal(err)
		}
		err = errors.Join(collective.Send(t.Context(), comms[0], letter(0, 1), 1, 0), receiveLetter(t.Context(), comms[1], 0, 0, 0, 1))
		var lost error
		sent := send(meddler{t.Context(), sync.OnceFunc(func() {
			comms[0].Close()
			_, lost = collective.Recv(t.Context(), comms[1], []int32{0}, 0, 0)
		})}, comms[0])
		err = errors.Join(err, expectError(lost, collective.ErrPeerLost, []int{0}), expectError(sent, collective.ErrClosed, nil), comms[1].Close())
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestUnsuitableReceiveLeavesTheMessageQueued(t *testing.T) {
	lengths := []int{shortLetter, longLetter}
	conversation(t, func(ctx context.Context, c *collective.Comm) (err error) {
		for _, n := range lengths {
			err = errors.Join(err, collective.Send(ctx, c, letter(n, n), 1, 3))
		}
		return errors.Join(err, c.Barrier(ctx))
	}, func(ctx context.Context, c *collective.Comm) (err error) {
		for _, n := range lengths {
			want := collective.Status{Tag: 3, Count: n}
			refused := func(got collective.Status, err error) error {
				return expectSlice(expectError(err, collective.ErrMismatch, []int{0}, fmt.Sprint(n, " int32")), []collective.Status{got}, want)
			}
			floats, short := make([]float32, n), make([]int32, n-1)
			err = errors.Join(err,
				refused(collective.Recv(ctx, c, floats, 0, 3)), refused(collective.Probe[uint32](ctx, c, 0, 3)),
				refused(collective.Recv(ctx, c, short, collective.AnySource, collective.AnyTag)),
				expectSlice(nil, floats, make([]float32, n)...), expectSlice(nil, short, make([]int32, n-1)...),
				receiveLetter(ctx, c, 0, 3, n, n))
		}
		return errors.Join(err, c.Barrier(ctx))
	})
}

func TestUnsuitableSendRecvOnBothSides(t *testing.T) {
	ranktest.Each(t, 2, func(ctx context.Context, c *collective.Comm) error {
		peer, src := 1-c.Rank(), letter(c.Rank(), longLetter)
		_, err := collective.SendRecv(ctx, c, make([]int32, 1), src, peer, peer, 0)
		clear(src)
		return errors.Join(expectError(err, collective.ErrMismatch, []int{peer}), receiveLetter(ctx, c, peer, 0, peer, longLetter), c.Barrier(ctx))
	})
}

func TestInvalidMessageArguments(t *testing.T) {
	ranktest.Goroutines(t, 1, func(ctx context.Context, c *collective.Comm) (all error) {
		buf := make([]int32, 4)
		errorOf := func(_ collective.Status, err error) error { return err }
		for _, err := range []error{
			collective.Send(ctx, c, buf, -1, 0), collective.Send(ctx, c, buf, 1, 0), collective.Send(ctx, c, buf, 0, -1),
			collective.Send(ctx, c, buf, collective.AnySource, 0), collective.Send(ctx, c, buf, 0, collective.AnyTag),
			collective.StartSend(ctx, c, buf, 0, math.MaxInt).Wait(), collective.Send(ctx, nil, buf, 0, 0),
			errorOf(collective.Recv(ctx, c, buf, -1, 0)), errorOf(collective.Recv(ctx, c, buf, 0, -1)), errorOf(collective.Probe[int32](ctx, c, 1, 0)),
			errorOf(collective.SendRecv(ctx, c, buf[1:], buf[:2], 0, 0, 0)), errorOf(collective.SendRecv(ctx, c, nil, buf, 0, 0, collective.AnyTag)),
		} {
			all = errors.Join(all, expectError(err, collective.ErrInvalid, nil))
		}
		// None of them has sent anything.
		return errors.Join(all, collective.Send(ctx, c, letter(1, 2), 0, 5), expectLetter(ctx, c, 0, collective.AnyTag, 1, collective.Status{Tag: 5, Count: 2}))
	})
}
