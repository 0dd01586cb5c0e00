// Gomlx trains a GoMLX model on several processes at once, through package ddp.
// It is a module of its own, so that huddle does not depend on GoMLX:
//
//	cd examples/gomlx
//	go run .
//	go run . -n 4 -epochs 2 -data /usr/share/datasets/fashion-mnist
//
// The images are Fashion-MNIST, copyright 2017 Zalando SE, under the MIT licence.
package main

import (
	"context"
	"flag"
	"log"
	"os"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/examples/internal/fashion"
	"github.com/huddle/huddle/launch"
)

func main() {
	log.SetFlags(0)
	size := flag.Int("n", 2, "number of ranks, unless a launcher has chosen it")
	dir := flag.String("data", "", "`directory` of the full Fashion-MNIST, gzipped or not (default: a built-in sample)")
	epochs := flag.Uint("epochs", 8, "number of passes over the training images")
	if flag.Parse(); flag.NArg() > 0 {
		log.Fatalf("gomlx: unexpected argument %q; see -h", flag.Arg(0))
	}
	data, err := fashion.Load(*dir)
	if err != nil {
		log.Fatal(err)
	}
	launch.Main(*size, func(ctx context.Context, c *collective.Comm) error {
		return run(ctx, c, data, *epochs, os.Stdout)
	})
}
