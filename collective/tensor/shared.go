package tensor

import (
	"context"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/mail"
	"github.com/huddle/huddle/internal/engine"
	ops "github.com/huddle/huddle/internal/op"
)

// Shared returns the shared-memory backend on c, or nil for the nil Comm of a rank that a
// Split has left out. Closing the backend closes c.
//
// It promises what package collective does beyond the rules of [Backend]:
// reductions are in rank order, and tensors in [collective.Alloc] memory can take
// the direct path.
func Shared(c *collective.Comm) Backend {
	if c == nil {
		return nil
	}
	return shared{(*engine.Comm)(c)}
}

type shared struct{ c *engine.Comm }

func (s shared) Rank() int         { return s.c.Rank() }
func (s shared) Size() int         { return s.c.Group().Size }
func (s shared) Abort(cause error) { (*collective.Comm)(s.c).Abort(cause) }
func (s shared) Close() error      { return (*collective.Comm)(s.c).Close() }

func (s shared) Split(ctx context.Context, color, key int) (Backend, error) {
	c, err := s.c.Split(ctx, ops.Label{}, color, key)
	return Shared((*collective.Comm)(c)), err
}

func (s shared) Do(ctx context.Context, c Call) error { return s.do(ctx, &c, nil) }

// do is Do. If there are pieces, they take the place of the data in both of c's tensors.
func (s shared) do(ctx context.Context, c *Call, pieces [][]byte) error {
	var call ops.Call
	if c.translate(&call, s.Rank(), s.Size()); pieces != nil {
		call.Dst, call.Src = ops.List(pieces), ops.List(pieces)
	}
	return s.c.Do(ctx, &call)
}

func (s shared) Send(ctx context.Context, src Tensor, to, tag int) error {
	if why := src.problem(); why != nil {
		return invalid("send", s.Rank(), "", why)
	}
	_, err := s.c.Exchange(ctx, "send", src.DType.describe(), src.request(layout.Send, to, tag), nil)
	return err
}

func (s shared) Recv(ctx context.Context, dst Tensor, from, tag int) (Status, error) {
	if why := dst.problem(); why != nil {
		return Status{}, invalid("recv", s.Rank(), "", why)
	}
	status, err := s.c.Exchange(ctx, "recv", dst.DType.describe(), nil, dst.request(layout.Recv, from, tag))
	return Status(status), err
}

func (t *Tensor) request(kind layout.Kind, peer, tag int) *mail.Request {
	return &mail.Request{Kind: kind, Peer: peer, Tag: tag, Data: t.Data, Count: t.Len()}
}
