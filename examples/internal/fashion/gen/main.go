// Gen cuts the embedded sample from the full Fashion-MNIST.
//
//	go run ./gen FULL_DIR SAMPLE_DIR
package main

import (
	"log"
	"os"

	"github.com/huddle/huddle/examples/internal/fashion"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: gen FULL_DIR SAMPLE_DIR")
	}
	full, err := fashion.Load(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	sample := fashion.Data{Train: first(full.Train, 1500), Test: first(full.Test, 500)}
	if err := sample.Save(os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

// first returns the first n images. The full set is already shuffled.
func first(s fashion.Set, n int) fashion.Set {
	n = min(n, s.Len())
	return fashion.Set{Images: s.Images[:n*fashion.Pixels], Labels: s.Labels[:n]}
}
