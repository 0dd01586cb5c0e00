package main

import (
	"context"
	"slices"
	"testing"

	"github.com/huddle/huddle/collective"
)

func TestRoutingMatchesSerial(t *testing.T) {
	for size := 1; size <= 5; size++ {
		err := collective.Run(t.Context(), size, func(ctx context.Context, c *collective.Comm) error {
			// Rank 1 has no tokens, and squares leave some experts idle.
			var tokens, want []int
			for i := range 7 * ((c.Rank() + 2) % 3) {
				token := (i + c.Rank()) * (i + c.Rank())
				tokens, want = append(tokens, token), append(want, expert(gate(token, size), token))
			}
			got, err := route(ctx, c, tokens)
			if !slices.Equal(got, want) {
				t.Errorf("rank %d of %d: got %v, want %v", c.Rank(), size, got, want)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}
