package futex

import (
	"context"
	"sync/atomic"
)

// A Barrier holds a fixed number of parties until all have arrived, round after
// round. The zero value is ready to use.
type Barrier struct {
	state atomic.Uint64 // the round in the upper half, and its arrivals in the lower
	bell  Bell
}

// Wait returns once parties callers, this one included, have called it in this
// round. Each party's arrival synchronizes before every party's return.
//
// If ctx ends first, Wait takes the arrival back and returns the context's error.
func (b *Barrier) Wait(ctx context.Context, w *Waiter, parties int) error {
	for {
		state := b.state.Load()
		round := state >> 32
		if int(uint32(state))+1 < parties {
			if b.state.CompareAndSwap(state, state+1) {
				return b.await(ctx, w, round)
			}
		} else if b.state.CompareAndSwap(state, (round+1)<<32) {
			b.bell.Ring(w.Scope)
			return nil
		}
	}
}

// await waits for the end of a round in which the caller has arrived.
func (b *Barrier) await(ctx context.Context, w *Waiter, round uint64) error {
	err := w.Wait(ctx, &b.bell, func() bool { return b.state.Load()>>32 != round })
	for state := b.state.Load(); state>>32 == round; state = b.state.Load() {
		if b.state.CompareAndSwap(state, state-1) {
			return err
		}
	}
	return nil
}
