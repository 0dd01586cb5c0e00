// Package rankbench gives package bench's measurements to "go test -bench". It is apart
// so that the huddle command does not link package testing.
//
// A process rank is the test binary started again, told to run only the current
// benchmark, which is how it gets the function to time.
package rankbench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/run/bench"
	"github.com/huddle/huddle/internal/testkit/testexec"
	"github.com/huddle/huddle/launch"
)

const (
	callsVar = "HUDDLE_BENCH_CALLS" // gives process ranks b.N
	mark     = "figures: "          // precedes those in their output
)

// A Setup prepares one rank, and returns the operation to time.
type Setup func(context.Context, *collective.Comm) (op func() error, err error)

// Each times an operation on two ranks, as goroutines and as processes.
func Each(b *testing.B, setup Setup) {
	for _, kind := range []string{bench.Goroutines, bench.Processes} {
		b.Run("kind="+kind, func(b *testing.B) {
			Run(b, kind, 2, bench.Sum("", 0), func(ctx context.Context, c *collective.Comm) (*bench.Trial, error) {
				op, err := setup(ctx, c)
				return &bench.Trial{Loop: bench.Loop{Call: op}}, err
			})
		})
	}
}

// Run makes b.N calls of a trial, which k describes, and reports the median sample.
func Run(b *testing.B, kind string, ranks int, k bench.Case, setup func(context.Context, *collective.Comm) (*bench.Trial, error)) {
	micros := Measure(b, kind, ranks, bench.Fits(ranks), func(ctx context.Context, c *collective.Comm, calls int) ([]float64, error) {
		t, err := setup(ctx, c)
		if err != nil {
			return nil, err
		}
		samples := min(calls, 15)
		r, err := bench.Spec{Samples: samples, Iterations: calls / samples}.Row(ctx, c, k, t)
		if err == nil && r.Wrong > 0 {
			err = fmt.Errorf("%d elements were wrong", r.Wrong)
		}
		return []float64{r.Time}, err
	})[0]
	if b.ReportMetric(micros*1e3, "ns/op"); k.Bytes > 0 {
		b.ReportMetric(float64(k.Bytes)/micros, "MB/s")
	}
}

// Measure gives b.N to f on every rank, and returns rank 0's figures. bind pins process ranks to cores.
func Measure(b *testing.B, kind string, ranks int, bind bool, f func(ctx context.Context, c *collective.Comm, n int) ([]float64, error)) (figures []float64) {
	var out bytes.Buffer
	calls := b.N
	rank := func(ctx context.Context, c *collective.Comm) error {
		mine, err := f(ctx, c, calls)
		switch {
		case err != nil || c.Rank() != 0:
		case kind == bench.Goroutines:
			figures = mine
		default:
			fmt.Print(mark)
			err = json.NewEncoder(os.Stdout).Encode(mine)
		}
		return err
	}

	_, err := fmt.Sscan(os.Getenv(callsVar), &calls)
	switch {
	case err == nil:
		launch.Main(ranks, rank)
	case kind == bench.Goroutines:
		err = collective.Run(b.Context(), ranks, rank)
	case !job.Processes:
		b.Skip("this system has no process ranks")
	default:
		opts := launch.Options{Size: ranks, Bind: bind, Env: []string{fmt.Sprint(callsVar, "=", calls)}, Stdout: &out}
		argv := testexec.Argv(testexec.Only(b)...)
		err = launch.Run(b.Context(), opts, argv[0], argv[1:]...)
	}
	if _, text, _ := strings.Cut(out.String(), mark); err == nil && kind != bench.Goroutines {
		err = json.NewDecoder(strings.NewReader(text)).Decode(&figures)
	}
	if err != nil {
		b.Fatalf("%v\n%s", err, &out)
	}
	return figures
}
