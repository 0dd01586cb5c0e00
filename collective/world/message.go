package world

import (
	"cmp"
	"context"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/region"
)

// SendRecv sends src, a range of rank from's buffer, to dst, a range of rank to's,
// with a tag from 0 to 2^31-1. The ranges have one length. The two ranks may be the same.
//
// It is both ends of one message, so from holds src and to holds dst. That differs
// from [collective.SendRecv], where one rank receives dst from one peer and sends src
// to another.
func SendRecv[T any](ctx context.Context, w *World, dst, src []T, from, to, tag int) (Stats, error) {
	err := cmp.Or(w.checkRank("from", from), w.checkRank("to", to))
	switch {
	case len(dst) != len(src):
		err = invalid("dst has %d elements and src has %d; they must be equal", len(dst), len(src))
	case region.Overlap(buffer.Bytes(dst), buffer.Bytes(src)):
		err = invalid("dst and src overlap")
	}
	if err != nil {
		return Stats{}, failure("sendrecv", err)
	}
	err = w.run(ctx, func(c *collective.Comm) (err error) {
		switch r := c.Rank(); {
		case r == from && r == to:
			_, err = collective.SendRecv(ctx, c, dst, src, from, to, tag)
		case r == from:
			err = collective.Send(ctx, c, src, to, tag)
		case r == to:
			_, err = collective.Recv(ctx, c, dst, from, tag)
		}
		return err
	})
	if err != nil {
		return Stats{}, failure("sendrecv", err)
	}
	return Stats{Path: "message", Bytes: bytesIn(dst)}, nil
}
