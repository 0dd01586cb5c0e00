//go:build linux && (amd64 || arm64)

package failtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/collective/tier"
	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

func filledAlloc(c *collective.Comm, n int) ([]int32, error) {
	buf, err := collective.Alloc[int32](c, n)
	for i := range buf {
		buf[i] = 1
	}
	return buf, err
}

func allAre(buf []int32, v int32) error {
	if lo, hi := slices.Min(buf), slices.Max(buf); lo != v || hi != v {
		return fmt.Errorf("the elements are from %d to %d, want %d", lo, hi, v)
	}
	return nil
}

// The buffer may be from the call's own job, or from another.
func TestFreeKeepsWhatACallIsWaitingWith(t *testing.T) {
	onBoth(t, 2, func(t *testing.T, ctx context.Context, comms []*collective.Comm) {
		c, peer := comms[0], comms[1]
		other := collective.Config{Name: newName(), Size: 1}
		for _, owner := range []*collective.Comm{c, joinedAs(t, other)[0]} {
			for _, n := range []int{1, 1 << 18} {
				theirs := make([]int32, n)
				for _, call := range []struct {
					waitsAt failpoint.Point
					do      func(ctx context.Context, c *collective.Comm, buf []int32) error
				}{
					{failpoint.Asleep, func(ctx context.Context, c *collective.Comm, buf []int32) error {
						return collective.AllReduce(ctx, c, buf, sum)
					}},
					{failpoint.Asleep, func(ctx context.Context, c *collective.Comm, buf []int32) error {
						return collective.AllReduceMany(ctx, c, [][]int32{make([]int32, 1), buf}, sum)
					}},
					{failpoint.InMessage, func(ctx context.Context, c *collective.Comm, buf []int32) error {
						if c == peer {
							copy(buf, slices.Repeat([]int32{1}, n))
							return collective.Send(ctx, c, buf, 0, 0)
						}
						_, err := collective.Recv(ctx, c, buf, 1, 0)
						return err
					}},
				} {
					buf, err := filledAlloc(owner, large/4)
					must(t, err)
					clear(theirs)
					result := pending(ctx, call.waitsAt, func(ctx context.Context) error { return call.do(ctx, c, buf[1:][:n]) })
					must(t, collective.Free(owner, buf), call.do(ctx, peer, theirs), <-result, allAre(theirs, 1))
				}
			}
		}
		must(t, awaitRelease(other.Name))
	})
}

// In each case rank 0 frees the src of an allreduce that is not asleep.
func TestFreeKeepsWhatACallMayUse(t *testing.T) {
	t.Parallel()
	type scene struct {
		ctx    context.Context
		c      *collective.Comm
		free   func()
		reduce ranktest.Func
	}
	afterGate := func(gate chan struct{}, f ranktest.Func) ranktest.Func {
		return func(ctx context.Context, c *collective.Comm) error {
			<-gate
			return f(ctx, c)
		}
	}
	nothing := func(context.Context, *collective.Comm) error { return nil }
	cases := map[string]func(s scene) error{
		"posted": func(s scene) error { return s.reduce(trip(s.ctx, failpoint.Posted, s.free), s.c) },
		"opened": func(s scene) error { return s.reduce(trip(s.ctx, failpoint.AfterOpening, s.free), s.c) },
		"in a Start": func(s scene) error {
			gate := make(chan struct{})
			work := s.c.Start(s.ctx, afterGate(gate, s.reduce))
			s.free()
			close(gate)
			return work.Wait()
		},
		"in a queued Start": func(s scene) error {
			gate := make(chan struct{})
			first, second := s.c.Start(s.ctx, afterGate(gate, nothing)), s.c.Start(s.ctx, s.reduce)
			s.free()
			close(gate)
			return collective.WaitAll(first, second)
		},
	}
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			succeed(t, ranktest.Start(t, 2, nil, named(func(ctx context.Context, c *collective.Comm, job string) error {
				for _, n := range []int{2, large / 4} {
					src, err := filledAlloc(c, n)
					if err != nil {
						return err
					}
					var errFree error
					dst := make([]int32, n)
					s := scene{ctx, c, func() { errFree = collective.Free(c, src) }, func(ctx context.Context, c *collective.Comm) error {
						return collective.AllReduceTo(ctx, c, dst, src, sum)
					}}
					if c.Rank() == 0 {
						err = run(s)
					} else {
						err = s.reduce(ctx, c)
						s.free()
					}
					if err = errors.Join(err, errFree, allAre(dst, 2)); err != nil {
						return err
					}
				}
				return awaitRelease(job)
			}))...)
		})
	}
}

// The Start is older than the buffer, and its own collective says nothing of the one behind it.
func TestFreeKeepsWhatACallBehindAStartUses(t *testing.T) {
	t.Parallel()
	cfg := collective.Config{Name: newName(), Size: 2}
	ctx, comms := bounded(t), joinedAs(t, cfg)
	c, peer := comms[0], comms[1]
	first := pending(ctx, failpoint.Asleep, func(ctx context.Context) error { return c.Start(ctx, startBarrier).Wait() })
	src, err := filledAlloc(c, large/4)
	must(t, err)
	dst, theirs := make([]int32, len(src)), make([]int32, len(src))
	second := pending(ctx, failpoint.BehindStart, func(ctx context.Context) error { return collective.AllReduceTo(ctx, c, dst, src, sum) })
	must(t, collective.Free(c, src), peer.Barrier(ctx), <-first)
	must(t, collective.AllReduce(ctx, peer, theirs, sum), <-second, allAre(theirs, 1), awaitRelease(cfg.Name))
}

// In each case rank 0 frees a buffer that a layer has yet to hand to the engine.
func TestFreeKeepsWhatALayerMayUse(t *testing.T) {
	t.Parallel()
	for _, hosts := range []string{"", "aa", "ab"} {
		t.Run("hosts="+hosts, func(t *testing.T) {
			succeed(t, ranktest.Start(t, 2, nil, named(func(ctx context.Context, c *collective.Comm, job string) (err error) {
				b := tensor.Shared(c)
				if hosts != "" {
					if b, err = tier.New(ctx, b, hosts[c.Rank():][:1]); err != nil {
						return err
					}
				}
				g := tensor.NewGroup(b)
				defer g.Close()
				for _, run := range []layerCase{freedInAStart, freedBetweenCollectives, freedInARecv} {
					buf, free := make([]int32, 4), func() {}
					var errFree error
					if c.Rank() == 0 {
						whole, err := collective.Alloc[int32](c, large/4)
						if err != nil {
							return err
						}
						buf, free = whole[:len(buf)], func() { errFree = collective.Free(c, whole) }
					}
					if err := errors.Join(run(ctx, g, buf, free), errFree); err != nil {
						return err
					}
				}
				return awaitRelease(job)
			}))...)
		})
	}
}

type layerCase func(ctx context.Context, g *tensor.Group, buf []int32, free func()) error

func freedInAStart(ctx context.Context, g *tensor.Group, buf []int32, free func()) error {
	gate := make(chan struct{})
	work := g.Start(ctx, func(ctx context.Context, g *tensor.Group) error {
		<-gate
		return g.AllReduce(ctx, sum, tensor.Of(buf))
	})
	free()
	close(gate)
	return work.Wait()
}

// The first collective of an AllGather has only the shapes.
func freedBetweenCollectives(ctx context.Context, g *tensor.Group, buf []int32, free func()) error {
	gather := func(ctx context.Context) error {
		_, err := g.AllGather(ctx, tensor.Of(buf))
		return err
	}
	if g.Rank() == 1 {
		_, _, err := g.Recv(ctx, 0, 0)
		return errors.Join(err, gather(ctx))
	}
	result := pending(ctx, failpoint.Asleep, gather)
	free()
	return errors.Join(g.Send(ctx, tensor.Of([]int32{0}), 1, 0), <-result)
}

func freedInARecv(ctx context.Context, g *tensor.Group, buf []int32, free func()) error {
	if g.Rank() == 1 {
		return errors.Join(g.Barrier(ctx), g.Send(ctx, tensor.Of(buf), 0, 0))
	}
	result := pending(ctx, failpoint.InMessage, func(ctx context.Context) error {
		return g.Do(ctx, tensor.Call{Kind: tensor.Recv, Dst: tensor.Of(buf), Peer: 1})
	})
	free()
	return errors.Join(g.Barrier(ctx), <-result)
}

// This test runs alone, since Free heeds the calls of every job in the process.
func TestEndlessCallsKeepNoOtherBuffers(t *testing.T) {
	cfg := collective.Config{Name: newName(), Size: 2}
	ctx, comms := bounded(t), joinedAs(t, cfg)
	c, parts := comms[0], split(t, ctx, comms, 2)
	started := pending(ctx, failpoint.Asleep, func(ctx context.Context) error { return parts[0].Start(ctx, startBarrier).Wait() })
	buf, err := collective.Alloc[byte](c, large)
	must(t, err)
	receiving := collective.StartRecv(ctx, c, make([]byte, 1), 1, 0, nil)
	blocked := pending(ctx, failpoint.Asleep, c.Barrier)
	if must(t, collective.Free(c, buf)); holdsLarge(cfg.Name) {
		t.Error("the job still holds the buffer")
	}
	must(t, send(ctx, comms[1], 0), receiving.Wait(), comms[1].Barrier(ctx), <-blocked, parts[1].Barrier(ctx), <-started)
}
