package launch_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/launch"
)

func ExampleMain() {
	launch.Main(4, func(ctx context.Context, c *collective.Comm) error {
		total := []int{c.Rank()}
		if err := collective.AllReduce(ctx, c, total, collective.Sum); err != nil {
			return err
		}
		fmt.Println("rank", c.Rank(), "has", total[0])
		return nil
	})
}

func ExampleRun() {
	opts := launch.Options{Size: 4, Bind: true, Restarts: 2, Prefix: true, LogDir: "logs"}
	err := launch.Run(context.Background(), opts, "./train", "-steps", "900")
	if failure, ok := errors.AsType[*launch.Error](err); ok {
		log.Print(failure)
		os.Exit(failure.Status)
	}
}
