package ring_test

import (
	"fmt"
	"log"

	"github.com/huddle/huddle/ring"
)

func Example() {
	mem := make([]byte, ring.Size(1024)) // or a mapping from package shm
	w, err := ring.NewWriter(mem)
	if err != nil {
		log.Fatal(err)
	}
	r, err := ring.NewReader(mem)
	if err != nil {
		log.Fatal(err)
	}

	for _, word := range []string{"first", "second"} {
		room, err := w.Reserve(len(word))
		if room == nil {
			log.Fatal("no room: ", err)
		}
		copy(room, word)
		w.Commit()
	}
	for {
		chunk, err := r.Peek()
		if chunk == nil {
			fmt.Println("empty", err)
			break
		}
		fmt.Println(string(chunk))
		r.Release()
	}
	// Output:
	// first
	// second
	// empty <nil>
}
