package tensor

import (
	"errors"
	"fmt"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/kernel"
	ops "github.com/huddle/huddle/internal/op"
)

// Check returns nil if c is a valid collective for one rank of a group of that
// size, and otherwise a [*collective.Error] that wraps [collective.ErrInvalid].
// It is for those who write a [Backend]. It looks at no other rank's call, and
// allocates nothing when it succeeds.
func (c Call) Check(rank, size int) error {
	var call ops.Call
	if size > 0 {
		c.translate(&call, rank, size)
	}
	if why := ops.Check(&call, rank, size); why != nil {
		err := invalid(c.Kind.String(), rank, c.Label, why)
		err.Err = fault.Refusal(err.Err) // A backend returns it only once all ranks know.
		return err
	}
	return nil
}

// invalid returns the error of a rank whose own argument is bad.
func invalid(op string, rank int, label string, why error) *collective.Error {
	return &collective.Error{Op: op, Ranks: []int{rank}, Err: ops.Invalid(rank, label, why)}
}

// translate sets the zero call to c as the engine takes it. It finds the faults that only
// a tensor can have, and leaves the others to the engine's checks.
func (c *Call) translate(call *ops.Call, rank, size int) {
	call.Kind, call.Op, call.Root, call.Label = c.Kind.plain(), kernel.Op(c.Op), c.Root, ops.NewLabel(c.Label)
	if call.Invalid = c.problem(rank == c.Root, size); call.Invalid != nil || c.Kind == Barrier {
		return
	}
	if call.Counts, call.SendCounts = c.counts(), c.SendCounts; call.Counts != nil || c.SendCounts != nil {
		call.Kind = ops.WithCounts(call.Kind)
	}
	t, alike := c.subject()
	if alike && len(t.Shape) > 1 { // A vector's length is compared anyway.
		call.Shape = t.Shape
	}
	call.Type = t.DType.describe()
	call.Dst.Data, call.Dst.Len = c.Dst.Data, len(c.Dst.Data)>>call.Type.Shift
	call.Src.Data, call.Src.Len = c.Src.Data, len(c.Src.Data)>>call.Type.Shift
}

func (c *Call) problem(isRoot bool, size int) error {
	switch kind := c.Kind; {
	case c.Invalid != nil:
		return c.Invalid
	case kind < Barrier || kind > AllToAll:
		return fmt.Errorf("%v is not a collective", kind)
	case c.SendCounts != nil && kind != Scatter && kind != AllToAll:
		return fmt.Errorf("%v takes no SendCounts", kind)
	case c.RecvCounts != nil && (kind == Scatter || ops.WithCounts(kind.plain()) == 0):
		return fmt.Errorf("%v takes no RecvCounts", kind)
	case kind == Barrier:
		return nil
	case kind == Broadcast && isRoot && !c.Src.IsZero() && !buffer.Same(c.Dst.Data, c.Src.Data):
		return errors.New("the root sends its Dst, so its Src must be left out or be the same")
	}
	hasDst, hasSrc := ops.Uses(c.Kind.plain(), isRoot)
	if hasSrc {
		if err := c.Src.problem(); err != nil {
			return fmt.Errorf("in Src, %w", err)
		}
	}
	if hasDst {
		if err := c.Dst.problem(); err != nil {
			return fmt.Errorf("in Dst, %w", err)
		}
	}
	switch {
	case !hasSrc || !hasDst:
	case c.Dst.DType != c.Src.DType:
		return fmt.Errorf("the types differ: Dst is %v and Src is %v", c.Dst, c.Src)
	case c.counts() != nil:
	case c.Kind == Gather && c.Dst.Len()%size != 0:
		return fmt.Errorf("%v does not divide among %d ranks; give counts", c.Dst, size)
	case (c.Kind == Scatter || c.Kind == AllToAll && c.SendCounts == nil) && c.Src.Len()%size != 0:
		return fmt.Errorf("%v does not divide among %d ranks; give counts", c.Src, size)
	}
	return nil
}
