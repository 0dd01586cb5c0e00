package main

import (
	"context"
	"math"
	"testing"

	"github.com/huddle/huddle/collective"
)

func TestShardedStepsMatchSerial(t *testing.T) {
	for _, size := range []int{1, 3, params + 1} {
		want := make([]float64, params)
		for i := range want {
			velocity, target := 0.0, float64(i)+float64(size-1)/2
			for range steps {
				velocity = decay*velocity + want[i] - target
				want[i] -= rate * velocity
			}
		}
		err := collective.Run(t.Context(), size, func(ctx context.Context, c *collective.Comm) error {
			got, err := train(ctx, c)
			for i, w := range got {
				if !(math.Abs(w-want[i]) < 1e-12) {
					t.Errorf("rank %d of %d: weight %d is %v, want %v", c.Rank(), size, i, w, want[i])
				}
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}
