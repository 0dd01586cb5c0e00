package collective

import (
	"cmp"
	"context"
	"slices"

	"github.com/huddle/huddle/internal/group"
	"github.com/huddle/huddle/internal/layout"
)

// Split is a collective that returns a new Comm for the ranks that pass the same
// color, numbered by key and then by their rank in c. A rank that passes a negative
// color gets nil. Close the new Comm when done with it.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	var child *group.Group
	err := c.do(ctx, layout.Split, elem{}, func(k *call) (err error) {
		child, err = k.split(color, key)
		return err
	})
	if child == nil {
		return nil, err
	}
	return newComm(child), nil
}

// split takes three steps: to learn the colors, to learn the block that each new
// group's first member has made, and to know that every rank has opened its own.
func (k *call) split(color, key int) (child *group.Group, err error) {
	g := k.g
	table := g.NextSlot().Table
	table[0], table[1] = uint64(color), uint64(key)
	if err := k.open(supply{}); err != nil {
		return nil, err
	}
	slots := g.Posted()
	members := g.Where(func(r int) bool { return color >= 0 && int(slots[r].Table[0]) == color })
	slices.SortStableFunc(members, func(a, b int) int { return cmp.Compare(int(slots[a].Table[1]), int(slots[b].Table[1])) })

	if len(members) > 0 && members[0] == k.rank {
		origins := make([]int, len(members))
		for i, r := range members {
			origins[i] = g.Origins[r]
		}
		h, err := g.Job.NewGroup(origins)
		if err != nil {
			return nil, g.Fail(err)
		}
		g.NextSlot().Table[0] = uint64(h)
	}
	if err := k.step(); err != nil {
		return nil, err
	}

	if len(members) > 0 {
		if child, err = g.OpenChild(layout.Handle(g.Posted()[members[0]].Table[0])); err != nil {
			return nil, g.Fail(err)
		}
	}
	if err = k.step(); err != nil && child != nil {
		child.Close()
		return nil, err
	}
	return child, err
}

// Shrink returns a new Comm of the ranks that have neither died nor closed c, in
// their old order. All of them must call it, and all get the same group, even if
// more die meanwhile. c must still be closed.
//
// Shrink first breaks c and the Comms split from it, which wakes every member:
// their calls get [ErrPeerLost] if a rank was lost, and otherwise [ErrAborted].
// Once it succeeds, no peer will write to the buffers of a call that failed. That
// call may have succeeded on some ranks, so agree on where to resume.
//
// If ctx ends first, Shrink may be called again.
func (c *Comm) Shrink(ctx context.Context) (*Comm, error) {
	if err := c.enter("shrink"); err != nil {
		return nil, err
	}
	defer c.g.Leave()
	g, err := c.g.Shrink(ctx)
	if err != nil {
		return nil, newError("shrink", 0, err)
	}
	return newComm(g), nil
}
