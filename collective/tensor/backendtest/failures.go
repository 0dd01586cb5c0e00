package backendtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
)

// A deviation is a valid call, and a change that one rank makes to it.
type deviation struct {
	name    string
	call    func() tensor.Call
	change  func(*tensor.Call)
	phrases []string // that the error must have on every rank
}

func (s *suite) matrix() tensor.Call {
	c := sum(reshape(filled(tensor.Float32, 6, 1), 2, 3))
	c.Label = "weights"
	return c
}

func (s *suite) broadcast() tensor.Call {
	return tensor.Call{Kind: tensor.Broadcast, Dst: filled(tensor.Int32, 6, float64(s.rank))}
}

func (s *suite) ones() []int { return slices.Repeat([]int{1}, s.size) }

func (s *suite) allGather() tensor.Call {
	return tensor.Call{Kind: tensor.AllGather, Dst: filled(tensor.Int32, s.size, stale), Src: filled(tensor.Int32, 1, 1), RecvCounts: s.ones()}
}

func (s *suite) allToAll() tensor.Call {
	c := s.allGather()
	c.Kind, c.Src, c.SendCounts = tensor.AllToAll, filled(tensor.Int32, s.size, 1), s.ones()
	return c
}

// refused checks that each deviation, made by the first and then by the last rank,
// gives that rank an error of the given kind and the others ErrMismatch.
func (s *suite) refused(own error, deviations []deviation) {
	for _, deviant := range slices.Compact([]int{0, s.size - 1}) {
		for _, d := range deviations {
			c, kind := d.call(), collective.ErrMismatch
			if s.rank == deviant {
				d.change(&c)
				kind = own
			}
			what, before := fmt.Sprintf("%s on rank %d", d.name, deviant), clone(c.Dst)
			expect(what, s.b.Do(s.ctx, c), kind, d.phrases...)
			require(slices.Equal(c.Dst.Data, before.Data), "%s: the call failed, but Dst has changed", what)
			within("after "+what, func() { s.works(s.b) })
		}
	}
}

func (s *suite) invalidCalls() {
	s.refused(collective.ErrInvalid, []deviation{
		{"no Kind", s.matrix, func(c *tensor.Call) { c.Kind = 0 }, nil},
		{"an unknown Kind", s.matrix, func(c *tensor.Call) { c.Kind = 200 }, nil},
		{"an unknown DType", s.matrix, func(c *tensor.Call) { c.Src.DType, c.Dst.DType = 200, 200 }, nil},
		{"a shape that does not fit", s.matrix, func(c *tensor.Call) { c.Src.Shape = []int{7, 3} }, []string{"[7 3]"}},
		{"no Dst", s.matrix, func(c *tensor.Call) { c.Dst = tensor.Tensor{} }, nil},
		{"a short Dst", s.matrix, func(c *tensor.Call) { c.Dst = filled(tensor.Float32, 5, 1) }, nil},
		{"a bitwise operator on floats", s.matrix, func(c *tensor.Call) { c.Op = collective.Xor }, nil},
		{"a mean of bools", s.matrix, func(c *tensor.Call) { *c, c.Op = sum(filled(tensor.Bool, 6, 1)), collective.Mean }, []string{"bool"}},
		{"a complex maximum", s.matrix, func(c *tensor.Call) { *c, c.Op = sum(filled(tensor.Complex64, 6, 1)), collective.Max }, []string{"complex64"}},
		{"a reason of the caller's", s.matrix, func(c *tensor.Call) { c.Invalid = errors.New("out of tea") }, []string{"out of tea"}},
		{"a root past the last rank", s.broadcast, func(c *tensor.Call) { c.Root = s.size }, nil},
		{"too few counts", s.allGather, func(c *tensor.Call) { c.RecvCounts = c.RecvCounts[1:] }, nil},
		{"a negative count", s.allToAll, func(c *tensor.Call) { c.SendCounts[0] = -1 }, nil},
	})
}

func (s *suite) mismatchedCalls() {
	if s.size == 1 {
		return
	}
	use := func(t tensor.Tensor) func(*tensor.Call) {
		return func(c *tensor.Call) { c.Dst, c.Src = t, t }
	}
	s.refused(collective.ErrMismatch, []deviation{
		{"another label", s.matrix, func(c *tensor.Call) { c.Label = "biases" }, []string{"weights", "biases"}},
		{
			"another label on a barrier", func() tensor.Call { return tensor.Call{Kind: tensor.Barrier, Label: "first"} },
			func(c *tensor.Call) { c.Label = "second" }, []string{"first", "second"},
		},
		{"another shape", s.matrix, use(reshape(filled(tensor.Float32, 6, 1), 3, 2)), []string{"[2 3]", "[3 2]"}},
		{"a label that spells the shape", s.matrix, func(c *tensor.Call) {
			use(filled(tensor.Float32, 6, 1))(c)
			c.Label += "[2 3]"
		}, nil},
		{"another length", s.matrix, use(filled(tensor.Float32, 100_000, 1)), []string{"100000"}},
		{"no elements", s.matrix, use(filled(tensor.Float32, 0, 1)), nil},
		{"another type", s.matrix, use(reshape(filled(tensor.Int32, 6, 1), 2, 3)), []string{"float32", "int32"}},
		{"another operator", s.matrix, func(c *tensor.Call) { c.Op = collective.Max }, []string{"sum", "max"}},
		{"another collective", s.matrix, func(c *tensor.Call) { *c = barrier }, []string{"allreduce", "barrier"}},
		{"another root", s.broadcast, func(c *tensor.Call) { c.Root = 1 }, nil},
		{"other counts", s.allGather, func(c *tensor.Call) {
			c.RecvCounts[s.rank], c.RecvCounts[s.next()], c.Src = 2, 0, filled(tensor.Int32, 2, 1)
		}, nil},
		{"a count that the peer does not expect", s.allToAll, func(c *tensor.Call) {
			c.SendCounts[s.next()], c.Src = 2, filled(tensor.Int32, s.size+1, 1)
		}, nil},
	})
}

// endedContext checks that a context that has ended on one rank breaks the group.
func (s *suite) endedContext() {
	if s.rank != s.size-1 {
		expect("a call whose peer's context had ended", s.b.Do(s.ctx, s.matrix()), collective.ErrAborted)
		return
	}
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	expect("a call whose context had ended", s.b.Do(ctx, s.matrix()), context.Canceled)
	require(s.b.Do(s.ctx, s.matrix()) != nil, "a call succeeded on a broken group")
}

// deadline checks that rank 0 gives up on peers that do not come, and that they
// find the group broken when they do.
func (s *suite) deadline() {
	if s.rank == 0 && s.size > 1 {
		ctx, cancel := context.WithTimeout(s.ctx, pause)
		defer cancel()
		expect("a call that no peer joined", s.b.Do(ctx, barrier), context.DeadlineExceeded)
	}
	s.meet()
	if s.rank != 0 {
		// Rank 0's half of the first barrier may be all that this rank needs of it.
		err := s.b.Do(s.ctx, barrier)
		if err == nil {
			err = s.b.Do(s.ctx, barrier)
		}
		expect("a call after a peer had given up", err, collective.ErrAborted)
	}
}

// interrupt has the last rank call stop, while every rank waits in a Recv from it and the
// others wait in a collective too. It checks the errors of those calls and of a later one,
// and that a group split from s.b still works.
func (s *suite) interrupt(stop func(), kind error, phrases ...string) {
	last, child := s.size-1, s.splitAs(s.b, 0, 0, s.rank, s.size)
	defer child.Close()
	s.meet()
	received := inBackground(func() { expect("a pending Recv", s.recv(letter(0, 1), last, 0), kind, phrases...) })
	if s.rank == last {
		time.Sleep(pause)
		stop()
	}
	expect("a pending collective", s.b.Do(s.ctx, s.matrix()), kind, phrases...)
	received()
	expect("a later collective", s.b.Do(s.ctx, barrier), kind, phrases...)
	s.works(child)
}

func (s *suite) abort() {
	const cause = "the kettle is on fire"
	s.interrupt(func() { s.b.Abort(errors.New(cause)) }, collective.ErrAborted, cause)
	s.b.Abort(nil) // A second one, without a cause, is harmless.
}

// abortBehindStart checks that a Group's Start, queued behind one that is stuck, hears of
// the last rank's abort.
func (s *suite) abortBehindStart() {
	const cause = "the kettle has boiled dry"
	g, running, stuck := tensor.NewGroup(s.b), make(chan struct{}), make(chan struct{})
	defer close(stuck)
	first := g.Start(s.ctx, func(context.Context, *tensor.Group) error { close(running); <-stuck; return nil })
	queued := g.Start(s.ctx, func(context.Context, *tensor.Group) error { return nil })
	select {
	case <-running:
	case <-first.Done():
		must(first.Wait())
	}
	s.meet()
	if s.rank == s.size-1 {
		g.Abort(errors.New(cause))
	}
	expect("the queued Start", queued.Wait(), collective.ErrAborted, cause)
}

func (s *suite) close() {
	kind := collective.ErrPeerLost
	if s.rank == s.size-1 {
		kind = collective.ErrClosed
	}
	s.interrupt(func() { must(s.b.Close()) }, kind)
	s.meet()
	must(s.b.Close())
	expect("a Send after Close", s.b.Send(s.ctx, letter(0, 1), 0, 0), collective.ErrClosed)
}
