package tune

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// A series feeds a Chooser made-up costs, each of which it hears of some calls late.
type series struct {
	Chooser
	delay, calls int
	pending      []report
}

type report struct {
	due  int
	cost int64
}

// run makes n calls, and returns what they cost in all and how many were timed.
func (s *series) run(n int, cost func(recipe int) int64) (total int64, timings int) {
	for range n {
		recipe, timed := s.Next()
		s.Advance()
		c := cost(recipe)
		if total += c; timed {
			s.pending, timings = append(s.pending, report{s.calls + s.delay, c}), timings+1
		}
		for len(s.pending) > 0 && s.pending[0].due <= s.calls {
			s.Report(s.pending[0].cost)
			s.pending = s.pending[1:]
		}
		s.calls++
	}
	return total, timings
}

func fixed(costs ...int64) func(int) int64 { return func(recipe int) int64 { return costs[recipe] } }

func forEverySeries(t *testing.T, recipes int, f func(t *testing.T, s *series)) {
	for _, bytes := range []int{4 << 10, 256 << 10, 64 << 20} {
		for _, delay := range []int{0, 1, 4} {
			t.Run(fmt.Sprintf("bytes=%d,delay=%d", bytes, delay), func(t *testing.T) {
				f(t, &series{Chooser: NewChooser(recipes, bytes), delay: delay})
			})
		}
	}
}

func TestChooserFindsTheFastestAndThenCostsLittle(t *testing.T) {
	for best := range 5 {
		costs := slices.Insert([]int64{1100, 3000, 1200, 1500}, best, 1000)
		forEverySeries(t, len(costs), func(t *testing.T, s *series) {
			if recipe, _ := s.Next(); recipe != 0 {
				t.Fatalf("the first call uses recipe %d", recipe)
			}
			if s.run(150, fixed(costs...)); s.Champion() != best {
				t.Fatalf("with costs of %v the champion is %d", costs, s.Champion())
			}
			const calls = 50_000
			total, timings := s.run(calls, fixed(costs...))
			if total > calls*1006 || s.watch == 64 && timings > calls/32 {
				t.Errorf("a call costs %d, and %d of %d were timed", total/calls, timings, calls)
			}
		})
	}
}

func TestChooserFollowsTheMachine(t *testing.T) {
	near, far := fixed(1000, 1300, 1150, 1400), fixed(4000, 4100, 2000, 3900)
	forEverySeries(t, 4, func(t *testing.T, s *series) {
		s.run(20_000, near)
		for i, calls := range []int{2000, 300, 300, 300} {
			costs, want := far, 2
			if i%2 == 1 {
				costs, want = near, 0
			}
			if s.run(calls, costs); s.Champion() != want {
				t.Fatalf("%d calls after move %d the champion is %d", calls, i, s.Champion())
			}
		}
	})
}

// Whichever call is far too slow or too fast, and whenever the whole machine speeds up, a
// slower recipe never becomes the champion.
func TestChooserIsNotMisled(t *testing.T) {
	forEverySeries(t, 3, func(t *testing.T, first *series) {
		for at := range 120 {
			for name, distort := range map[string]func(call int, cost int64) int64{
				"slow call": func(call int, cost int64) int64 { return pick(call == at, 1000*cost, cost) },
				"fast call": func(call int, cost int64) int64 { return pick(call == at, cost/10, cost) },
				"speed-up":  func(call int, cost int64) int64 { return pick(call >= at, cost/3, cost) },
			} {
				s := *first
				for range 200 {
					if s.run(1, func(recipe int) int64 { return distort(s.calls, 1000+100*int64(recipe)) }); s.Champion() != 0 {
						t.Fatalf("a %s at call %d made recipe %d the champion", name, at, s.Champion())
					}
				}
			}
		}
	})
}

func pick(first bool, a, b int64) int64 {
	if first {
		return a
	}
	return b
}

func TestChooserStaysNearTheBestAmidNoise(t *testing.T) {
	forEverySeries(t, 5, func(t *testing.T, s *series) {
		const calls = 50_000
		rng, costs := rand.New(rand.NewPCG(1, 2)), []int64{1500, 1300, 1000, 2000, 1400}
		var clean int64
		s.run(calls, func(recipe int) int64 {
			clean += costs[recipe]
			return costs[recipe] * pick(rng.IntN(20) == 0, 1000, 90+rng.Int64N(20))
		})
		if clean > calls*1060 {
			t.Errorf("the chosen recipes cost %d a call, and the best 1000", clean/calls)
		}
	})
}

// After each pause a few calls find the caches cold, so the champion's cost keeps moving.
func TestChooserLearnsAndCostsLittleAmidPauses(t *testing.T) {
	for _, period := range []int{11, 17, 40} {
		forEverySeries(t, 5, func(t *testing.T, s *series) {
			costs := []int64{1000, 2000, 1500, 1500, 1400}
			var clean int64
			cost := func(recipe int) int64 {
				clean += costs[recipe]
				return costs[recipe] * pick(s.calls%period < 4, 13, 10) / 10
			}
			s.run(5000, cost)
			costs[4] = 600 // Only a trial of the last recipe can show this.
			s.run(10_000, cost)
			const calls = 20_000
			clean = 0
			if s.run(calls, cost); clean > calls*600*108/100 {
				t.Errorf("with a pause every %d calls the chosen recipes cost %d a call, and the best 600", period, clean/calls)
			}
		})
	}
}

func TestChooserSpendsOneLongCallOnAPoorRecipe(t *testing.T) {
	s, uses := series{Chooser: NewChooser(4, 64<<20), delay: 1}, make([]int, 4)
	for uses[3] == 0 {
		s.run(1, func(recipe int) int64 { uses[recipe]++; return pick(recipe == 0, 1000, 2000) })
	}
	if uses[1] != 1 || uses[2] != 1 {
		t.Errorf("the recipes had %v calls", uses)
	}
}

func TestChooserWithNothingToLearn(t *testing.T) {
	lone := series{Chooser: NewChooser(1, 1<<20)}
	if _, timings := lone.run(100, fixed(5)); timings > 0 {
		t.Errorf("%d calls of the only recipe were timed", timings)
	}
	stopped := series{Chooser: NewChooser(3, 1<<20)}
	if stopped.run(1000, fixed(0, 0, 0)); stopped.Champion() != 0 {
		t.Errorf("with the clock standing still the champion is %d", stopped.Champion())
	}
}
