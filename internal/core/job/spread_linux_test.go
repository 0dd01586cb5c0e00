package job

import (
	"runtime"
	"testing"

	"github.com/huddle/huddle/internal/machine/host"
)

func TestOnlyTheSecondRankOnACPUMoves(t *testing.T) {
	if runtime.NumCPU() < 2 {
		t.Skip("this needs two CPUs")
	}
	// The kernel may move this thread too, so not every try shows it.
	for range 100 {
		jobs, err := Local(2)
		if err != nil {
			t.Fatal(err)
		}
		notes := &jobs[0].Header.CPUs
		jobs[0].Spread()
		jobs[1].Spread()
		if jobs[0].stayUntil.Load() != 0 {
			t.Fatal("a rank that was alone tried to move")
		}
		if jobs[1].stayUntil.Load() != 0 && notes[1].Load() != notes[0].Load() && int(notes[1].Load()) == 1+host.ThisCPU() {
			return
		}
	}
	t.Error("the second rank never left the first one's CPU")
}

func TestOverlap(t *testing.T) {
	for _, c := range []struct {
		a, b []int
		want bool
	}{{[]int{0}, []int{1}, false}, {[]int{0, 1}, []int{2, 3}, false}, {[]int{0, 1}, []int{0, 1}, true}, {[]int{1}, []int{0, 1}, true}} {
		ranks := []host.CPUs{{Allowed: c.a}, {Allowed: c.b}}
		if overlap(ranks, host.Union(ranks)) != c.want {
			t.Errorf("wrong for %+v", c)
		}
	}
}
