// Hello sums a slice over four processes.
package main

import (
	"context"
	"fmt"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/launch"
)

func main() {
	launch.Main(4, func(ctx context.Context, c *collective.Comm) error {
		x := []float32{1, float32(c.Rank())}
		if err := collective.AllReduce(ctx, c, x, collective.Sum); err != nil {
			return err
		}
		fmt.Println("rank", c.Rank(), "has", x) // [4 6] on every rank
		return nil
	})
}
