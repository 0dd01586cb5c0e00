package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/op"
)

// AllocShared is a collective that gives every member the same n zeroed elements, until
// its own [Comm.Free]. It returns nil if they take no room.
func (c *Comm) AllocShared(ctx context.Context, label op.Label, t *op.Type, n int) (mem []byte, err error) {
	call := op.Call{Kind: layout.AllocShared, Label: label, Type: t, Dst: op.Buffer{Len: n}}
	err = c.do(ctx, &call, func() (err error) {
		if bytes := n * t.Elem.Size(); bytes > 0 {
			mem, err = c.shareWindow(ctx, bytes)
		}
		return err
	})
	return mem, err
}

// shareWindow takes two steps after the opening one: to learn of the window that rank 0 has
// made, and to know that every rank has opened it. Only then may any rank free it, or end,
// without taking the memory from a slower one.
func (e *run) shareWindow(ctx context.Context, n int) (mem []byte, err error) {
	const offset = 1 // in the table
	g, j := e.g, e.g.Job
	var off int64
	if g.Rank == 0 {
		mem, off, err = j.NewWindow(n)
		g.NextSlot().Table[offset] = uint64(off)
	}
	before := e.counters.Steps
	err = e.confer(ctx, err)
	if g.Rank != 0 && e.counters.Steps > before && g.HasPosted(0) {
		off = int64(g.Posted()[0].Table[offset])
	}

	if err == nil {
		if g.Rank != 0 {
			mem, err = j.OpenWindow(off, n)
		}
		// If rank 0 has died, a survivor may have freed the window before this rank held it.
		if lost := e.checkLenders(); lost != nil {
			err = lost
		} else {
			err = e.confer(ctx, err)
		}
	}
	switch {
	case err == nil:
		return mem, nil
	case mem != nil:
		j.Retire(mem).Free()
	case off != 0: // Its maker may have died.
		j.LeaveWindow(off, n)
	}
	return nil, err
}

// confer takes a step in which each rank tells of its trouble, if it has any. If some do,
// the call fails on all ranks, and they are still in step.
func (e *run) confer(ctx context.Context, trouble error) error {
	g, text := e.g, ""
	if trouble != nil {
		text = op.Shorten(trouble.Error(), layout.PayloadSize)
	}
	slot := g.NextSlot()
	slot.Table[0] = uint64(copy(slot.Payload, text))
	if err := e.step(ctx); err != nil {
		return err
	}
	slots := g.Posted()
	troubled := g.Where(func(r int) bool { return slots[r].Table[0] != 0 })
	if troubled == nil {
		return nil
	}
	first := slots[troubled[0]]
	if trouble == nil {
		trouble = errors.New(string(first.Payload[:min(first.Table[0], uint64(len(first.Payload)))]))
	}
	what := fmt.Sprintf("%s cannot get %d %v", fault.Names(troubled), e.flow.Count, e.flow.Type)
	why := fault.New(trouble, troubled, "%s: %v", what, trouble)
	return fault.RefusalIn(g, why)
}
