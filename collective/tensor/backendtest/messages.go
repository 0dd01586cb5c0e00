package backendtest

import (
	"context"
	"fmt"
	"math"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
)

// next and previous are this rank's neighbours in a ring.
func (s *suite) next() int     { return (s.rank + 1) % s.size }
func (s *suite) previous() int { return (s.rank + s.size - 1) % s.size }

// letter returns the n elements that a rank sends.
func letter(from, n int) tensor.Tensor {
	return vector(tensor.Int32, n, func(i int) float64 { return element(from, n+i) })
}

// sendAll sends letters of those lengths in order, in the background.
func (s *suite) sendAll(to, tag int, lengths ...int) (wait func()) {
	return inBackground(func() {
		for _, n := range lengths {
			must(s.b.Send(s.ctx, letter(s.rank, n), to, tag))
		}
	})
}

func (s *suite) recv(dst tensor.Tensor, from, tag int) error {
	_, err := s.b.Recv(s.ctx, dst, from, tag)
	return err
}

// receives checks the next letter from a rank, with room to spare behind it.
func (s *suite) receives(what string, from, tag, n int) {
	dst, want := filled(tensor.Int32, n+2, stale), tensor.Status{Source: from, Tag: tag, Count: n}
	status, err := s.b.Recv(s.ctx, dst, from, tag)
	require(err == nil, "%s: %w", what, err)
	require(status == want, "%s: the Status is %+v, want %+v", what, status, want)
	equal(what, slice(dst, 0, n), letter(from, n))
	equal("the room behind "+what, slice(dst, n, n+2), filled(tensor.Int32, 2, stale))
}

// messages checks order, tags, sending to oneself, and messages beside a collective.
func (s *suite) messages() {
	lengths := []int{1, 0, 100_003, 5}
	sends := []func(){s.sendAll(s.next(), 0, lengths...), s.sendAll(s.next(), math.MaxInt32, 3), s.sendAll(s.rank, 1, odd)}
	s.works(s.b)
	s.receives("the largest tag", s.previous(), math.MaxInt32, 3)
	for i, n := range lengths {
		s.receives(fmt.Sprintf("message %d with one tag", i), s.previous(), 0, n)
	}
	s.receives("a message to this rank itself", s.rank, 1, odd)
	for _, wait := range sends {
		wait()
	}
}

// wildcards has every rank send to rank 0, once for each way to leave a field open.
func (s *suite) wildcards() {
	for _, anySource := range []bool{true, false} {
		sent := s.sendAll(0, 10+s.rank, 4)
		seen := make([]bool, s.size)
		for from := 0; from < s.size && s.rank == 0; from++ {
			dst, source := filled(tensor.Int32, 4, stale), from
			if anySource {
				source = collective.AnySource
			}
			got, err := s.b.Recv(s.ctx, dst, source, collective.AnyTag)
			must(err)
			r := got.Source
			require(r >= 0 && r < s.size && !seen[r] && (anySource || r == from) && got.Tag == 10+r && got.Count == 4,
				"the Status %+v is not that of a matching message", got)
			seen[r] = true
			equal("the message", dst, letter(r, 4))
		}
		sent()
		s.meet()
	}
}

// nothingComes checks that a Recv from any rank ends with its context.
func (s *suite) nothingComes(dst tensor.Tensor) {
	ctx, cancel := context.WithTimeout(s.ctx, pause)
	defer cancel()
	_, err := s.b.Recv(ctx, dst, collective.AnySource, 0)
	expect("a Recv that nothing should match", err, context.DeadlineExceeded)
}

// unfitMessages checks the failures of Send and Recv that leave the group working.
func (s *suite) unfitMessages() {
	t, malformed := letter(0, 4), reshape(letter(0, 4), 5)
	expect("a Send to a rank past the last", s.b.Send(s.ctx, t, s.size, 0), collective.ErrInvalid)
	expect("a Send to AnySource", s.b.Send(s.ctx, t, collective.AnySource, 0), collective.ErrInvalid)
	expect("a Send with tag -1", s.b.Send(s.ctx, t, 0, -1), collective.ErrInvalid)
	expect("a Send of a malformed tensor", s.b.Send(s.ctx, malformed, 0, 0), collective.ErrInvalid)
	expect("a Recv from rank -1", s.recv(t, -1, 0), collective.ErrInvalid)
	expect("a Recv with tag -1", s.recv(t, 0, -1), collective.ErrInvalid)
	expect("a Recv into no tensor", s.recv(tensor.Tensor{}, 0, 0), collective.ErrInvalid)
	s.nothingComes(t)

	sent, want := s.sendAll(s.next(), 5, 4), tensor.Status{Source: s.previous(), Tag: 5, Count: 4}
	for _, dst := range []tensor.Tensor{filled(tensor.Int32, 3, stale), filled(tensor.Float32, 4, stale)} {
		what := fmt.Sprintf("a Recv of int32[4] into %v", dst)
		status, err := s.b.Recv(s.ctx, dst, s.previous(), collective.AnyTag)
		expect(what, err, collective.ErrMismatch)
		require(status == want, "%s: the Status is %+v, want %+v", what, status, want)
	}
	s.receives("a message that was left queued", s.previous(), 5, 4)
	sent()
	s.works(s.b)
}
