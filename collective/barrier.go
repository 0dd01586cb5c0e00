package collective

import (
	"context"

	"github.com/huddle/huddle/internal/layout"
)

// Barrier returns once every rank has called it. Each rank's call synchronizes
// before every rank's return.
func (c *Comm) Barrier(ctx context.Context) error {
	return c.do(ctx, layout.Barrier, elem{}, func(k *call) error { return k.open(supply{}) })
}
