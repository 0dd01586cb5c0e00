package mpi

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/machine/region"
	"github.com/huddle/huddle/internal/multihost"
	"github.com/huddle/huddle/mpi/internal/libmpi"
)

// A letter announces each message, and holds a small one whole. A large one follows
// in pieces, under a tag that stays reserved until the receiver says that it has
// taken them all.

// enterMessage checks a Send or, if wild, a Recv, and then enters it.
func (b *backend) enterMessage(t tensor.Tensor, peer, tag int, wild bool) *fault.Fault {
	if err := t.Check(); err != nil {
		return fault.New(collective.ErrInvalid, []int{b.Rank()}, "%v", multihost.Reason(err))
	}
	switch {
	case (peer < 0 || peer >= b.Size()) && (!wild || peer != collective.AnySource):
		return fault.Invalid(b.Rank(), "%d is not a rank from 0 to %d", peer, b.Size()-1)
	case (tag < 0 || tag > math.MaxInt32) && (!wild || tag != collective.AnyTag):
		return fault.Invalid(b.Rank(), "tag %d is not between 0 and %d", tag, math.MaxInt32)
	}
	return b.enter(false)
}

// needs returns the condition that ends a wait once the backend or peer is gone.
func (b *backend) needs(peer int) condition {
	return func() (bool, error) {
		if f := b.unusable(); f != nil {
			return false, f
		}
		if _, gone := b.left[peer]; gone {
			return false, fault.Lost(peer)
		}
		if peer == collective.AnySource && b.Size() > 1 && len(b.left) == b.Size()-1 {
			return false, fault.Lost(slices.Sorted(maps.Keys(b.left))...)
		}
		return false, nil
	}
}

// interrupted returns the error of a message that failed part of the way. Unless
// its peer has gone, that peer depends on the rest, so the group breaks.
func (b *backend) interrupted(ctx context.Context, op string, err error) error {
	b.endpoint.mu.Lock()
	defer b.endpoint.mu.Unlock()
	if errors.Is(err, collective.ErrPeerLost) {
		return b.report(ctx, op, err)
	}
	return b.giveUp(ctx, op, err)
}

func (b *backend) Send(ctx context.Context, src tensor.Tensor, to, tag int) error {
	const op = "send"
	defer region.Hold(src.Data).Release()
	if f := b.enterMessage(src, to, tag, false); f != nil {
		return multihost.Error(op, f)
	}
	e := b.endpoint
	defer e.calls.Done()

	h := head{verb: message, from: int64(b.Rank()), tag: int64(tag), dtype: int64(src.DType), count: int64(src.Len())}
	var t *libmpi.Transfer
	err := fault.Expiry(ctx)
	if err == nil {
		_, err = e.look(func() (_ bool, err error) {
			if _, err = b.needs(to)(); err != nil {
				return false, err
			}
			body := src.Data
			if len(body) > bodyBytes {
				if h.dataTag, err = e.reserveTag(); err != nil {
					return false, err
				}
				body = nil
			}
			t, err = e.post(b.peers[to], h, body)
			return true, err
		})
	}
	if err != nil {
		return b.report(ctx, op, err)
	}
	// An endpoint takes its letters even after Close, so only this end matters here.
	if err = e.finish(ctx, t, b.needs(b.Rank())); err == nil {
		t.Free()
		if h.dataTag != 0 {
			err = b.sendData(ctx, src.Data, to, h.dataTag)
		}
	}
	if err != nil {
		return b.interrupted(ctx, op, err)
	}
	return nil
}

func (b *backend) sendData(ctx context.Context, data []byte, to int, dataTag int64) error {
	e := b.endpoint
	hopeless := func() (bool, error) {
		if e.dataTags[dataTag] {
			return false, nil
		}
		return b.needs(to)()
	}
	for piece := range slices.Chunk(data, window) {
		err := e.transfer(ctx, len(piece), 0, hopeless, func(t *libmpi.Transfer) error {
			copy(t.Send, piece)
			return t.SendTo(e.comm, int(b.peers[to].process), int(dataTag))
		}, func([]byte) {})
		if err != nil {
			return err
		}
	}
	return e.await(ctx, nil, func() (bool, error) {
		if !e.dataTags[dataTag] {
			return hopeless()
		}
		delete(e.dataTags, dataTag)
		return true, nil
	})
}

func (b *backend) Recv(ctx context.Context, dst tensor.Tensor, from, tag int) (status tensor.Status, err error) {
	const op = "recv"
	defer region.Hold(dst.Data).Release()
	if f := b.enterMessage(dst, from, tag, true); f != nil {
		return status, multihost.Error(op, f)
	}
	defer b.endpoint.calls.Done()

	var l *filed
	err = b.endpoint.await(ctx, nil, func() (bool, error) {
		if l = b.letters.first(pattern{from, tag}); l == nil || b.unusable() != nil {
			return b.needs(from)()
		}
		if err := fault.Expiry(ctx); err != nil { // Better now than part of the way.
			return false, err
		}
		status = tensor.Status{Source: int(l.from), Tag: int(l.tag), Count: int(l.count)}
		if d := tensor.DType(l.dtype); d != dst.DType || status.Count > dst.Len() {
			return false, fault.New(collective.ErrMismatch, []int{status.Source}, "%v: rank %d sent %d %v with tag %d, which do not fit %v",
				collective.ErrMismatch, status.Source, status.Count, d, status.Tag, dst)
		}
		b.letters.remove(l)
		return true, nil
	})
	if err != nil {
		return status, b.report(ctx, op, err)
	}
	if copy(dst.Data, l.data); l.dataTag != 0 {
		if err := b.recvData(ctx, dst.Data[:status.Count*dst.DType.Size()], status.Source, l.dataTag); err != nil {
			return status, b.interrupted(ctx, op, err)
		}
	}
	return status, nil
}

func (b *backend) recvData(ctx context.Context, data []byte, from int, dataTag int64) error {
	e := b.endpoint
	for piece := range slices.Chunk(data, window) {
		start := func(t *libmpi.Transfer) error { return t.RecvFrom(e.comm, int(b.peers[from].process), int(dataTag)) }
		if err := e.transfer(ctx, 0, len(piece), b.needs(from), start, func(got []byte) { copy(piece, got) }); err != nil {
			return err
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.notify(b.peers[from], head{verb: taken, dataTag: dataTag}, nil)
	return e.err
}
