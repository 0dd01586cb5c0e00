package tensor

import (
	"fmt"
	"strconv"

	"github.com/huddle/huddle/internal/core/layout"
)

// A Kind is an operation. The zero Kind is invalid, and the set may grow.
type Kind uint8

// The operations, and the fields of a [Call] that each uses.
//
// Some divide a whole tensor into one part for each rank, in rank order. Counts
// are in elements, have an entry for each rank and add up to the whole's length.
// Except in an AllToAll, all ranks pass the same counts, or all pass nil.
const (
	// Barrier waits for all ranks.
	Barrier Kind = iota + 1
	// AllReduce sets Dst to the reduction by Op of all ranks' Src.
	AllReduce
	// Reduce is AllReduce where only Root has a Dst.
	Reduce
	// ReduceScatter sets Dst to this rank's part of the reduction by Op of all
	// ranks' Src: by RecvCounts, or else by [collective.Shard].
	ReduceScatter
	// Broadcast copies Root's Dst to every other rank's Dst. Src is not used; on
	// Root, one that is neither left out nor Dst makes the call invalid.
	Broadcast
	// AllGather fills Dst with all ranks' Src, each of which is that rank's part
	// of it: by RecvCounts, or else by [collective.Shard].
	AllGather
	// Gather fills Root's Dst with all ranks' Src: by RecvCounts, or else in equal
	// parts. Unlike [collective.Gather], it needs counts for a length that the size
	// does not divide, because without them ranks compare the shapes of their parts.
	Gather
	// Scatter sets Dst to this rank's part of Root's Src: by SendCounts, or else
	// in equal parts. As in a Gather, parts that differ need counts.
	Scatter
	// AllToAll sends part r of Src to rank r, and puts what rank r sends in part r
	// of Dst. The parts are equal, or else each rank gives its own SendCounts and
	// RecvCounts, and then cannot work in place.
	AllToAll
	// Send sends Src to Peer with Tag. It is not a collective: see [Group.Do].
	Send
	// Recv receives Dst from Peer with Tag. It is not a collective: see [Group.Do].
	Recv
)

var engineKinds = [...]layout.Kind{
	Barrier: layout.Barrier, AllReduce: layout.AllReduce, Reduce: layout.Reduce, ReduceScatter: layout.ReduceScatter,
	Broadcast: layout.Broadcast, AllGather: layout.AllGather, Gather: layout.Gather, Scatter: layout.Scatter,
	AllToAll: layout.AllToAll, Send: layout.Send, Recv: layout.Recv,
}

// plain returns what the engine calls k when it has no counts, or 0 if k is invalid.
func (k Kind) plain() layout.Kind {
	if int(k) >= len(engineKinds) {
		return 0
	}
	return engineKinds[k]
}

// String returns the operation's name, such as "allreduce".
func (k Kind) String() string {
	if kind := k.plain(); kind != 0 {
		return kind.String()
	}
	return "Kind(" + strconv.Itoa(int(k)) + ")"
}

// A Call is one rank's part in an operation, as a value. It may gain fields, so
// write keyed literals. A field that its [Kind] does not use is ignored, as is a
// tensor that only the root uses on other ranks; but counts that it does not use
// make the call invalid.
//
// Dst and Src have the same DType. A call is in place when they are the same
// memory, or one is exactly this rank's part of the other. Any other overlap makes
// the call invalid.
type Call struct {
	Kind     Kind
	Label    string // the tensor's name; ranks must agree
	Dst, Src Tensor
	Op       Op
	Root     int

	RecvCounts, SendCounts []int

	Peer, Tag int // of a Send or a Recv

	// Invalid, if not nil, makes the call invalid for that reason, whatever the
	// other fields say. It lets a rank that cannot take part tell the others so,
	// rather than leave them waiting.
	Invalid error
}

// String describes the call, such as `reduce "w" of float32[2 3], sum, root 0`.
//
// It holds what the ranks of a collective must agree on, and nothing else: valid
// calls belong together if their strings are equal and, in an [AllToAll] with
// counts, each rank expects what the others send it. So it gives the shape of
// the tensor that all ranks hold alike: Src in a reduction and an AllToAll, Dst in a
// Broadcast and an AllGather, and the part in a Gather and a Scatter. Where
// counts let that tensor differ, it gives only the type.
func (c Call) String() string {
	s := c.Kind.String()
	if c.Label != "" {
		s += " " + strconv.Quote(c.Label)
	}
	switch t, alike := c.subject(); {
	case c.Kind == Barrier:
	case alike:
		s += " of " + t.String()
	default:
		s += " of " + t.DType.String()
	}
	if c.Kind.plain().Reduces() {
		s += ", " + c.Op.String()
	}
	if c.Kind.plain().Rooted() {
		s += ", root " + strconv.Itoa(c.Root)
	}
	switch counts := c.counts(); {
	case c.Kind == Send || c.Kind == Recv:
		s += fmt.Sprintf(", peer %d, tag %d", c.Peer, c.Tag)
	case counts == nil:
	case c.Kind == AllToAll:
		s += ", with counts"
	default:
		s += fmt.Sprintf(", counts %v", counts)
	}
	return s
}

// subject returns a tensor that every rank has, unless the call is a barrier, and whether
// it has the same shape on all of them.
func (c *Call) subject() (t *Tensor, alike bool) {
	switch c.Kind {
	case Broadcast, AllGather, Recv:
		return &c.Dst, true
	case Scatter:
		return &c.Dst, c.counts() == nil
	case Gather, AllToAll:
		return &c.Src, c.counts() == nil
	}
	return &c.Src, true
}

// counts returns the counts that divide the whole tensor, or Dst in an AllToAll.
func (c *Call) counts() []int {
	if c.Kind == Scatter {
		return c.SendCounts
	}
	return c.RecvCounts
}
