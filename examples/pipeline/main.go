// Pipeline trains the model y = b*(a*x) in two stages: rank 0 owns a, and rank 1 owns b.
// Activations go forward and gradients come back as messages, tagged with their micro-batch.
package main

import (
	"context"
	"fmt"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/launch"
)

const steps, rate = 20, 0.01

// batches holds the inputs, one micro-batch to a row. The target for x is 3x.
var batches = [][]float64{{1, -1}, {0.5, 2}, {-1.5, 0.25}}

func main() {
	launch.Main(2, func(ctx context.Context, c *collective.Comm) error {
		weight, err := train(ctx, c)
		if err == nil {
			fmt.Printf("stage %d has weight %.4f\n", c.Rank(), weight)
		}
		return err
	})
}

// train returns the final weight of this rank's stage.
func train(ctx context.Context, c *collective.Comm) (float64, error) {
	if c.Size() != 2 {
		return 0, fmt.Errorf("pipeline: got %d ranks; run it on 2, one for each stage", c.Size())
	}
	stage, weight := first, 0.5
	if c.Rank() == 1 {
		stage, weight = second, 1.5
	}
	for range steps {
		grad, err := stage(ctx, c, weight)
		if err != nil {
			return 0, err
		}
		weight -= rate * grad
	}
	return weight, nil
}

// first sends every micro-batch forward, then collects the gradient of a.
func first(ctx context.Context, c *collective.Comm, a float64) (grad float64, err error) {
	var sends []*collective.Work
	for tag, xs := range batches {
		hidden := make([]float64, len(xs)) // in use until its send is done
		for i, x := range xs {
			hidden[i] = a * x
		}
		// With large messages, Send could deadlock against the other stage's Send.
		sends = append(sends, collective.StartSend(ctx, c, hidden, 1, tag))
	}
	for tag, xs := range batches {
		back := make([]float64, len(xs))
		if _, err := collective.Recv(ctx, c, back, 1, tag); err != nil {
			return 0, err
		}
		for i, x := range xs {
			grad += back[i] * x
		}
	}
	return grad, collective.WaitAll(sends...)
}

// second answers each micro-batch as it arrives, and returns the gradient of b.
func second(ctx context.Context, c *collective.Comm, b float64) (grad float64, err error) {
	for tag, xs := range batches {
		hidden, back := make([]float64, len(xs)), make([]float64, len(xs))
		if _, err := collective.Recv(ctx, c, hidden, 0, tag); err != nil {
			return 0, err
		}
		for i, h := range hidden {
			miss := b*h - 3*xs[i]
			grad += miss * h
			back[i] = miss * b
		}
		if err := collective.Send(ctx, c, back, 0, tag); err != nil {
			return 0, err
		}
	}
	return grad, nil
}
