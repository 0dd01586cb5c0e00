package collective_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/huddle/huddle/collective"
)

// regroup returns the survivors, and the earliest step that any of them has reached.
func regroup(ctx context.Context, c *collective.Comm, step int) (*collective.Comm, int, error) {
	for {
		next, err := c.Shrink(ctx)
		c.Close()
		if err != nil {
			return nil, 0, err
		}
		c = next
		steps := []int{step}
		err = collective.AllReduce(ctx, c, steps, collective.Min)
		if !errors.Is(err, collective.ErrPeerLost) && !errors.Is(err, collective.ErrAborted) {
			return c, steps[0], err
		}
	}
}

func ExampleComm_Shrink() {
	onRanks(3, func(ctx context.Context, c *collective.Comm) error {
		if c.Rank() == 1 {
			return nil // It leaves without a word.
		}
		if err := c.Barrier(ctx); !errors.Is(err, collective.ErrPeerLost) {
			return err
		}
		c, step, err := regroup(ctx, c, 40+c.Rank())
		if err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Println("ranks", c.Origin(0), "and", c.Origin(1), "resume at step", step)
		}
		return c.Close()
	})
	// Output: ranks 0 and 2 resume at step 40
}
