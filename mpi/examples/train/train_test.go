package main

import (
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/huddle/huddle/mpi/internal/mpirun"
)

// TestMain lets this binary stand in for the example.
func TestMain(m *testing.M) {
	if os.Getenv("HUDDLE_TEST_MAIN") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestLearnsAlikeOnAnyLayout(t *testing.T) {
	loss := func(size int, args ...string) (loss float64) {
		out, err := mpirun.Run(t, size, []string{"HUDDLE_TEST_MAIN=1"}, args...)
		_, rest, _ := strings.Cut(out, "mean squared error ")
		var ranks int
		if _, scanErr := fmt.Sscanf(rest, "%f, with identical parameters on all %d ranks", &loss, &ranks); err != nil || scanErr != nil || ranks != size {
			t.Fatalf("error %v, output:\n%s", err, out)
		}
		return loss
	}
	// The noise in the data has a variance of 0.01.
	if alone, spread := loss(1), loss(4, "-hosts", "2"); alone > 0.02 || math.Abs(alone-spread) > 0.0002 {
		t.Errorf("the error is %v on one rank and %v on two hosts", alone, spread)
	}
}
