package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/examples/internal/fashion"
)

// TestMain lets this binary stand in for the example.
func TestMain(m *testing.M) {
	if os.Getenv("HUDDLE_TEST_MAIN") != "" {
		if victim := os.Getenv("HUDDLE_TEST_VICTIM"); victim != "" && victim == os.Getenv("HUDDLE_RANK") {
			stopHalfWay()
		}
		main()
	}
	os.Exit(m.Run())
}

// stopHalfWay makes this rank wait at its fifth report of progress, so that the job
// cannot finish before a test that is slow to kill the rank has done so.
func stopHalfWay() {
	speak, reports := say, 0
	say = func(c *collective.Comm, format string, args ...any) {
		speak(c, format, args...)
		if strings.Contains(format, "loss") {
			if reports++; reports == 5 {
				time.Sleep(time.Hour)
			}
		}
	}
}

// The gradient must match the slope of the loss, measured either side.
func TestGradient(t *testing.T) {
	data, err := fashion.Load("")
	if err != nil {
		t.Fatal(err)
	}
	images := []int{0, 1, 3}
	weights, grad, unused := make([]float32, parameters), make([]float32, parameters), make([]float32, parameters)
	view(weights).randomize(rand.New(rand.NewPCG(1, 2)))
	if loss := view(weights).backward(view(grad), data.Train, nil); loss != 0 || slices.Max(grad) != 0 {
		t.Errorf("an empty shard has loss %v", loss)
	}
	view(weights).backward(view(grad), data.Train, images)

	parts := func(n network) [][]float32 {
		return [][]float32{n.first.weights.Data, n.first.bias, n.second.weights.Data, n.second.bias}
	}
	for p, part := range parts(view(weights)) {
		g := parts(view(grad))[p]
		i := slices.Index(g, slices.Max(g))
		const nudge = 1e-3
		lossAt := func(w float32) float32 {
			part[i] = w
			return view(weights).backward(view(unused), data.Train, images)
		}
		w := part[i]
		slope := (lossAt(w+nudge) - lossAt(w-nudge)) / (2 * nudge)
		part[i] = w
		if g[i] == 0 || math.Abs(float64(slope/g[i]-1)) > 0.02 {
			t.Errorf("part %d, index %d: gradient %v, slope %v", p, i, g[i], slope)
		}
	}
}

func TestCatchUpFollowsTheRankThatIsAhead(t *testing.T) {
	err := collective.Run(t.Context(), 3, func(ctx context.Context, c *collective.Comm) error {
		tr := &trainer{step: 4, state: []float32{4, 4}}
		if c.Rank() == 1 {
			tr = &trainer{step: 5, state: []float32{5, 6}}
		}
		if err := tr.catchUp(ctx, c); err != nil {
			return err
		}
		if tr.step != 5 || !slices.Equal(tr.state, []float32{5, 6}) {
			return fmt.Errorf("rank %d has step %d and state %v", c.Rank(), tr.step, tr.state)
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}
