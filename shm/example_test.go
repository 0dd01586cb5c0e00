//go:build linux

package shm_test

import (
	"fmt"
	"log"

	"github.com/huddle/huddle/shm"
)

// Two mappings of one range are the same bytes. The second could as well be in a
// process that was handed mem.File() and called shm.Open on it.
func Example() {
	mem, err := shm.Create("example")
	if err != nil {
		log.Fatal(err)
	}
	defer mem.Close()
	r, err := mem.Carve(5)
	if err != nil {
		log.Fatal(err)
	}

	var views [2][]byte
	for i := range views {
		if views[i], err = mem.Map(r); err != nil {
			log.Fatal(err)
		}
	}
	copy(views[0], "hello")
	fmt.Println(string(views[1]), r.Off == shm.First)

	for _, view := range views {
		if err := shm.Unmap(view); err != nil {
			log.Fatal(err)
		}
	}
	// Output: hello true
}
