// Train teaches a small neural network to recognise clothes, on several processes
// at once. Each computes the gradient for its shard of a batch, and an allreduce
// adds them up, so that all take the same step.
//
//	go run ./examples/train
//	go run ./examples/train -n 4 -data /usr/share/datasets/fashion-mnist
//
// Under "huddle run -n 4 -min 2" it finishes even if two ranks are killed.
//
// The images are Fashion-MNIST, copyright 2017 Zalando SE, under the MIT licence.
package main

import (
	"context"
	"flag"
	"log"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/examples/internal/fashion"
	"github.com/huddle/huddle/launch"
)

func main() {
	log.SetFlags(0)
	size := flag.Int("n", 2, "number of ranks, unless a launcher has chosen it")
	dir := flag.String("data", "", "`directory` of the full Fashion-MNIST, gzipped or not (default: a built-in sample)")
	steps := flag.Int("steps", 0, "number of batches to learn from (default 500, or 3000 with -data)")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		log.Fatalf("train: unexpected argument %q; see -h", flag.Arg(0))
	case *steps < 0:
		log.Fatal("train: -steps cannot be negative")
	case *steps == 0 && *dir == "":
		*steps = 500
	case *steps == 0:
		*steps = 3000
	}
	data, err := fashion.Load(*dir)
	if err != nil {
		log.Fatal(err)
	}
	launch.Main(*size, func(ctx context.Context, c *collective.Comm) error {
		return train(ctx, c, data, *steps)
	})
}
