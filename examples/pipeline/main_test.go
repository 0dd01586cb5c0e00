package main

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/huddle/huddle/collective"
)

func TestStagesMatchSerial(t *testing.T) {
	squares := 0.0
	for _, x := range slices.Concat(batches...) {
		squares += x * x
	}
	a, b := 0.5, 1.5
	for range steps {
		step := rate * (a*b - 3) * squares
		a, b = a-step*b, b-step*a
	}
	err := collective.Run(t.Context(), 2, func(ctx context.Context, c *collective.Comm) error {
		got, err := train(ctx, c)
		if want := []float64{a, b}[c.Rank()]; !(math.Abs(got-want) < 1e-12) {
			t.Errorf("stage %d has weight %v, want %v", c.Rank(), got, want)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
