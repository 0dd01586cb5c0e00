package tier_test

import (
	"context"
	"fmt"
	"log"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/collective/tensor/backendtest"
	"github.com/huddle/huddle/collective/tier"
)

// average is one rank's program, on any network.
func average(ctx context.Context, net tensor.Backend, host string) error {
	if err := backendtest.TestBackend(ctx, net); err != nil { // in your tests
		return err
	}
	b, err := tier.New(ctx, net, host)
	if err != nil {
		return err
	}
	g := tensor.NewGroup(b)
	defer g.Close()

	x := []float32{float32(g.Rank())}
	if err := g.AllReduce(ctx, collective.Mean, tensor.Of(x)); err != nil {
		return err
	}
	if g.Rank() == 0 {
		fmt.Println(x)
	}
	return nil
}

// Four goroutine ranks play two hosts, and shared memory plays the network.
func Example() {
	err := collective.Run(context.Background(), 4, func(ctx context.Context, c *collective.Comm) error {
		return average(ctx, tensor.Shared(c), []string{"east", "west"}[c.Rank()%2])
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [1.5]
}
