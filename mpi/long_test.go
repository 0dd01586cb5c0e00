package mpi

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/huddle/huddle/collective/tensor"
)

// TestLongTensors always runs, on a few windows of data. HUDDLE_TEST_HUGE=1 takes the
// count past 2^31, which needs 4 GiB of memory.
func TestLongTensors(t *testing.T) {
	n := 3*window + 17
	if os.Getenv("HUDDLE_TEST_HUGE") == "1" {
		n = 1<<31 + 17
	}
	onRanks(t, 2, func(ctx context.Context, world tensor.Backend) error {
		data, rank := make([]uint8, n), world.Rank()
		buf := tensor.Of(data)
		// The period is prime, so data that lands in the wrong place shows.
		pattern := func(times int, visit func(part, want []byte) bool) bool {
			want := make([]byte, 251<<10)
			for i := range want {
				want[i] = byte(i % 251 * times)
			}
			for part := range slices.Chunk(data, len(want)) {
				if !visit(part, want[:len(part)]) {
					return false
				}
			}
			return true
		}
		for _, step := range []struct {
			name string
			want int
			do   func() error
		}{
			{"allreduce", 3, func() error { return world.Do(ctx, sum(buf)) }},
			{"broadcast", 2, func() error { return world.Do(ctx, tensor.Call{Kind: tensor.Broadcast, Dst: buf, Root: 1}) }},
			{"message", 1, func() error {
				if rank == 0 {
					return world.Send(ctx, buf, 1, 0)
				}
				status, err := world.Recv(ctx, buf, 0, 0)
				if err == nil && status.Count != n {
					err = fmt.Errorf("received %d elements of %d", status.Count, n)
				}
				return err
			}},
		} {
			pattern(rank+1, func(part, want []byte) bool { return copy(part, want) > 0 })
			if err := step.do(); err != nil {
				return err
			}
			if !pattern(step.want, bytes.Equal) {
				return fmt.Errorf("%s of %d elements: rank %d has wrong data", step.name, n, rank)
			}
		}
		return nil
	})
}
