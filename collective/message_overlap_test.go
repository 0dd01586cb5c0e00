package collective_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// Some are eager, and the last takes several chunks or strides.
var overlapLengths = []int{4, 16000, 1<<16 + 2, 1 << 18}

// shiftThrough sends the middle third of mem, which both ranks have, to places that overlap it.
func shiftThrough(ctx context.Context, c *collective.Comm, mem []int32, sender, receiver int) (err error) {
	for id, n := range overlapLengths {
		for _, at := range []int{1, n / 2, n, n + 1, n + n/2, 2*n - 1} {
			var sent *collective.Work
			if c.Rank() == sender {
				copy(mem[n:], letter(id, n))
				sent = collective.StartSend(ctx, c, mem[n:2*n], receiver, 0)
			}
			if c.Rank() == receiver {
				_, recvErr := collective.Recv(ctx, c, mem[at:at+n], sender, 0)
				err = expectSlice(errors.Join(err, recvErr), mem[at:at+n], letter(id, n)...)
			}
			err = errors.Join(err, collective.WaitAll(sent), c.Barrier(ctx))
		}
	}
	return err
}

func TestMessageIntoItsOwnSource(t *testing.T) {
	const room = 3 << 18
	t.Run("a window", func(t *testing.T) {
		ranktest.Each(t, 2, func(ctx context.Context, c *collective.Comm) error {
			window, err := collective.AllocShared[int32](ctx, c, room)
			if err != nil {
				return err
			}
			return errors.Join(shiftThrough(ctx, c, window, 0, 1), shiftThrough(ctx, c, window, 1, 1), collective.Free(c, window))
		})
	})
	t.Run("a slice of goroutine ranks", func(t *testing.T) {
		mem := make([]int32, room)
		ranktest.Goroutines(t, 2, func(ctx context.Context, c *collective.Comm) error { return shiftThrough(ctx, c, mem, 0, 1) })
	})
	t.Run("a slice of one rank", func(t *testing.T) {
		ranktest.Each(t, 1, func(ctx context.Context, c *collective.Comm) error {
			return shiftThrough(ctx, c, make([]int32, room), 0, 0)
		})
	})
}

// Each rank receives into the half that the other is sending.
func TestSendRecvAcrossTheHalvesOfAWindow(t *testing.T) {
	ranktest.Each(t, 2, func(ctx context.Context, c *collective.Comm) error {
		window, err := collective.AllocShared[int32](ctx, c, 2<<18)
		if err != nil {
			return err
		}
		me, peer := c.Rank(), 1-c.Rank()
		for _, n := range overlapLengths {
			src, dst := window[me*n:][:n], window[peer*n:][:n]
			copy(src, letter(me, n))
			_, exchangeErr := collective.SendRecv(ctx, c, dst, src, peer, peer, 0)
			err = errors.Join(expectSlice(errors.Join(err, exchangeErr), dst, letter(peer, n)...), c.Barrier(ctx))
		}
		return errors.Join(err, collective.Free(c, window))
	})
}

// Each rank receives into the part that its receiver is sending, whichever of them comes late.
func TestSendRecvRoundAWindow(t *testing.T) {
	ranktest.Each(t, 3, func(ctx context.Context, c *collective.Comm) error {
		window, err := collective.AllocShared[int32](ctx, c, 3<<18)
		if err != nil {
			return err
		}
		me, next, prev := c.Rank(), (c.Rank()+1)%3, (c.Rank()+2)%3
		for _, n := range append([]int{0}, overlapLengths...) {
			for late, from := range []int{prev, collective.AnySource, prev, prev} {
				src, dst := window[me*n:][:n], window[next*n:][:max(n, 1)]
				copy(src, letter(me, n))
				err = errors.Join(err, c.Barrier(ctx))
				if me == late {
					time.Sleep(time.Millisecond)
				}
				status, exchangeErr := collective.SendRecv(ctx, c, dst, src, from, next, 0)
				err = errors.Join(err, exchangeErr, c.Barrier(ctx))
				err = errors.Join(expectSlice(err, dst[:status.Count], letter(prev, n)...), c.Barrier(ctx))
			}
		}
		return errors.Join(err, collective.Free(c, window))
	})
}

// Rank 1's dst is its own, and rank 2 takes its message only when rank 0 has overwritten the source.
func TestSendRecvIntoASourceThatIsReceivedLater(t *testing.T) {
	const n = 1 << 18
	ranktest.Each(t, 3, func(ctx context.Context, c *collective.Comm) error {
		window, err := collective.AllocShared[int32](ctx, c, n)
		if err != nil {
			return err
		}
		dst := make([]int32, n)
		switch c.Rank() {
		case 0:
			dst = window
			_, err = collective.SendRecv(ctx, c, dst, letter(0, n), 2, 1, 0)
			err = errors.Join(err, collective.Send(ctx, c, []int32{}, 2, 0))
		case 1:
			copy(window, letter(1, n))
			_, err = collective.SendRecv(ctx, c, dst, window, 0, 2, 0)
		case 2:
			_, overwrittenErr := collective.SendRecv(ctx, c, dst, letter(2, n), 0, 0, 0)
			_, err = collective.Recv(ctx, c, dst, 1, 0)
			err = errors.Join(overwrittenErr, err)
		}
		return errors.Join(expectSlice(err, dst, letter((c.Rank()+2)%3, n)...), c.Barrier(ctx), collective.Free(c, window))
	})
}
