package mail

import (
	"math/bits"
	"time"
)

// Arrived returns the number of the recipe that the last message of about n bytes from a peer had.
func (b *Box) Arrived(peer, n int) uint8 { return b.in[peer].led[bits.Len(uint(n))] }

// FakeTime replaces the time that a peer has reported, if it has.
func (b *Box) FakeTime(peer int, d time.Duration) {
	if took := &b.out[peer].shared.Took; took.Load() != 0 {
		took.Store(int64(d))
	}
}
