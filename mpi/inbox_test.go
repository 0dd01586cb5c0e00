package mpi

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/huddle/huddle/collective"
)

func TestInboxAgreesWithASearch(t *testing.T) {
	rng, x := rand.New(rand.NewPCG(1, 2)), inbox{}
	var queue []head
	for n := int64(0); n < 2000 || len(queue) > 0; n++ {
		if n < 2000 && rng.IntN(5) > 0 {
			h := head{from: rng.Int64N(3), tag: rng.Int64N(3), count: n}
			queue = append(queue, h)
			x.add(letter{head: h})
		}
		p := pattern{[]int{0, 1, 2, collective.AnySource}[rng.IntN(4)], []int{0, 1, 2, 3, collective.AnyTag}[rng.IntN(5)]}
		i := slices.IndexFunc(queue, func(h head) bool {
			return (p.from == collective.AnySource || p.from == int(h.from)) && (p.tag == collective.AnyTag || p.tag == int(h.tag))
		})
		f := x.first(p)
		if (f == nil) != (i < 0) || f != nil && f.head != queue[i] {
			t.Fatalf("%v matches %v, want number %d of %v", p, f, i, queue)
		}
		if f != nil {
			x.remove(f)
			queue = slices.Delete(queue, i, i+1)
		}
	}
	if len(x) > 0 {
		t.Errorf("an empty inbox keeps %d lists", len(x))
	}
}
