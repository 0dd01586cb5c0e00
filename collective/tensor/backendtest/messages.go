package backendtest

import (
	"context"
	"errors"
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
func (s *suite) sendAll(to, tag int, lengths ...int) (wait func() error) {
	return inBackground(func() error {
		for _, n := range lengths {
			if err := s.b.Send(s.ctx, letter(s.rank, n), to, tag); err != nil {
				return err
			}
		}
		return nil
	})
}

// receives checks the next letter from a rank, with room to spare behind it.
func (s *suite) receives(from, tag, n int) error {
	dst := filled(tensor.Int32, n+2, stale)
	status, err := s.b.Recv(s.ctx, dst, from, tag)
	if err != nil {
		return err
	}
	if want := (tensor.Status{Source: from, Tag: tag, Count: n}); status != want {
		return fmt.Errorf("the Status is %+v, want %+v", status, want)
	}
	return errors.Join(equal("the message", slice(dst, 0, n), letter(from, n)),
		equal("the room behind the message", slice(dst, n, n+2), filled(tensor.Int32, 2, stale)))
}

// messages checks order, tags, sending to oneself, and messages beside a collective.
func (s *suite) messages() error {
	lengths := []int{1, 0, 100_003, 5}
	ordered := s.sendAll(s.next(), 0, lengths...)
	other, own := s.sendAll(s.next(), math.MaxInt32, 3), s.sendAll(s.rank, 1, odd)
	if err := s.works(s.b); err != nil {
		return err
	}
	if err := s.receives(s.previous(), math.MaxInt32, 3); err != nil {
		return fmt.Errorf("the largest tag: %w", err)
	}
	for i, n := range lengths {
		if err := s.receives(s.previous(), 0, n); err != nil {
			return fmt.Errorf("message %d with one tag: %w", i, err)
		}
	}
	if err := s.receives(s.rank, 1, odd); err != nil {
		return fmt.Errorf("a message to this rank itself: %w", err)
	}
	return errors.Join(ordered(), other(), own())
}

// wildcards has every rank send to rank 0, once for each way to leave a field open.
func (s *suite) wildcards() error {
	for _, anySource := range []bool{true, false} {
		sent := s.sendAll(0, 10+s.rank, 4)
		seen := make([]bool, s.size)
		for from := 0; from < s.size && s.rank == 0; from++ {
			dst, source := filled(tensor.Int32, 4, stale), from
			if anySource {
				source = collective.AnySource
			}
			got, err := s.b.Recv(s.ctx, dst, source, collective.AnyTag)
			if err != nil {
				return err
			}
			if r := got.Source; r < 0 || r >= s.size || seen[r] || !anySource && r != from || got.Tag != 10+r || got.Count != 4 {
				return fmt.Errorf("the Status %+v is not that of a matching message", got)
			}
			seen[got.Source] = true
			if err := equal("the message", dst, letter(got.Source, 4)); err != nil {
				return err
			}
		}
		if err := errors.Join(sent(), s.meet()); err != nil {
			return err
		}
	}
	return nil
}

// nothingComes checks that a Recv from any rank ends with its context.
func (s *suite) nothingComes(dst tensor.Tensor) error {
	ctx, cancel := context.WithTimeout(s.ctx, pause)
	defer cancel()
	_, err := s.b.Recv(ctx, dst, collective.AnySource, 0)
	return expect("a Recv that nothing should match", err, context.DeadlineExceeded)
}

// unfitMessages checks the failures of Send and Recv that leave the group working.
func (s *suite) unfitMessages() error {
	t, malformed := letter(0, 4), reshape(letter(0, 4), 5)
	recv := func(dst tensor.Tensor, from, tag int) error {
		_, err := s.b.Recv(s.ctx, dst, from, tag)
		return err
	}
	err := errors.Join(
		expect("a Send to a rank past the last", s.b.Send(s.ctx, t, s.size, 0), collective.ErrInvalid),
		expect("a Send to AnySource", s.b.Send(s.ctx, t, collective.AnySource, 0), collective.ErrInvalid),
		expect("a Send with tag -1", s.b.Send(s.ctx, t, 0, -1), collective.ErrInvalid),
		expect("a Send of a malformed tensor", s.b.Send(s.ctx, malformed, 0, 0), collective.ErrInvalid),
		expect("a Recv from rank -1", recv(t, -1, 0), collective.ErrInvalid),
		expect("a Recv with tag -1", recv(t, 0, -1), collective.ErrInvalid),
		expect("a Recv into no tensor", recv(tensor.Tensor{}, 0, 0), collective.ErrInvalid),
		s.nothingComes(t),
	)
	if err != nil {
		return err
	}
	sent := s.sendAll(s.next(), 5, 4)
	for _, dst := range []tensor.Tensor{filled(tensor.Int32, 3, stale), filled(tensor.Float32, 4, stale)} {
		what := fmt.Sprintf("a Recv of int32[4] into %v", dst)
		status, err := s.b.Recv(s.ctx, dst, s.previous(), collective.AnyTag)
		if err := expect(what, err, collective.ErrMismatch); err != nil {
			return err
		}
		if want := (tensor.Status{Source: s.previous(), Tag: 5, Count: 4}); status != want {
			return fmt.Errorf("%s: the Status is %+v, want %+v", what, status, want)
		}
	}
	if err := s.receives(s.previous(), 5, 4); err != nil {
		return fmt.Errorf("a message that was left queued: %w", err)
	}
	return errors.Join(sent(), s.works(s.b))
}
