package huddle_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/run/bench"
	"github.com/huddle/huddle/internal/testkit/rankbench"
)

// BenchmarkBursts times bursts of small calls by two ranks, as a server makes them. Before each
// burst the ranks sleep for 3 to 20 ms, each for a time of its own, and meet again. It reports
// the mean time of a call in the fastest and the slowest tenth of the bursts, and their ratio,
// which should stay under 5. Run it with -benchtime 300x.
func BenchmarkBursts(b *testing.B) {
	for _, ranks := range []string{"unpinned", "pinned", bench.Goroutines} {
		for _, call := range []string{"allreduce", "sendrecv"} {
			b.Run(fmt.Sprintf("ranks=%s/call=%s", ranks, call), func(b *testing.B) {
				kind := bench.Processes
				if ranks == bench.Goroutines {
					kind = ranks
				}
				times := rankbench.Measure(b, kind, 2, ranks == "pinned", func(ctx context.Context, c *collective.Comm, n int) ([]float64, error) {
					return bursts(ctx, c, call, n)
				})
				slices.Sort(times)
				tenth := max(len(times)/10, 1)
				fast, slow := mean(times[:tenth]), mean(times[len(times)-tenth:])
				b.ReportMetric(times[len(times)/2], "ns/op")
				b.ReportMetric(fast, "fastest-ns/op")
				b.ReportMetric(slow, "slowest-ns/op")
				b.ReportMetric(slow/fast, "slowest/fastest")
			})
		}
	}
}

// bursts returns the nanoseconds for a call in each of n bursts.
func bursts(ctx context.Context, c *collective.Comm, call string, n int) (times []float64, err error) {
	const calls = 1000
	pauses := rand.New(rand.NewPCG(1, uint64(c.Rank())))
	src, dst, peer := make([]float32, 2), make([]float32, 2), 1-c.Rank()
	for i := 0; i < n && err == nil; i++ {
		time.Sleep(time.Duration(3000+pauses.IntN(17000)) * time.Microsecond)
		err = c.Barrier(ctx)
		start := time.Now()
		for j := 0; j < calls && err == nil; j++ {
			if call == "allreduce" {
				err = collective.AllReduceTo(ctx, c, dst, src, collective.Sum)
			} else {
				_, err = collective.SendRecv(ctx, c, dst, src, peer, peer, 0)
			}
		}
		times = append(times, float64(time.Since(start))/calls)
	}
	return times, err
}

func mean(xs []float64) (m float64) {
	for _, x := range xs {
		m += x / float64(len(xs))
	}
	return m
}
