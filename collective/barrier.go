package collective

import (
	"context"

	"github.com/huddle/huddle/internal/fault"
	"github.com/huddle/huddle/internal/layout"
)

// Barrier returns once every rank has called it. Each rank's call synchronizes
// before every rank's return.
func (c *Comm) Barrier(ctx context.Context) error {
	return c.do(ctx, layout.Barrier, noElem, func(k *call) error {
		k.bad, _ = ctx.Value(fault.RejectKey{}).(error)
		return k.open(supply{})
	})
}
