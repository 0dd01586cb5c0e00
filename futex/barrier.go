package futex

import (
	"context"
	"sync/atomic"
)

// A Barrier holds a fixed number of parties until all have arrived, round after
// round. The zero value is ready to use.
type Barrier struct {
	arrived atomic.Uint32
	round   atomic.Uint32
	bell    Bell
}

// Wait returns once parties callers, this one included, have called it in this
// round. Each party's arrival synchronizes before every party's return.
//
// If ctx ends first, Wait returns its error. The arrival still counts, so that
// party must not use the Barrier again.
func (b *Barrier) Wait(ctx context.Context, w *Waiter, parties int) error {
	round := b.round.Load()
	if int(b.arrived.Add(1)) < parties {
		return w.Wait(ctx, &b.bell, func() bool { return b.round.Load() != round })
	}
	b.arrived.Store(0)
	b.round.Add(1)
	b.bell.Ring(w.Scope)
	return nil
}
