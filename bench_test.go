// Benchmarks for the whole module. Sub-benchmark names are key=value, so that
// benchstat can pivot on them: benchstat -col /level results.txt.
//
// Collectives and messages are timed as "huddle bench" times them, and every
// figure comes from the ranks, not from the process that starts them. To retune,
// compare runs under different values of HUDDLE_RECIPE or HUDDLE_INLINE:
//
//	which='Collective/call=allreduce$/kind=processes/ranks=2/buffers=ordinary'
//	go test -run '^$' -bench $which -count 10 >default.txt
//	HUDDLE_RECIPE=chunk=64k go test -run '^$' -bench $which -count 10 >64k.txt
//	benchstat default.txt 64k.txt
package huddle_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/run/bench"
	"github.com/huddle/huddle/internal/testkit/rankbench"
)

// A placement is where ranks and their buffers live.
type placement struct {
	kind    string
	ranks   int
	buffers string
}

// placements leaves out goroutines on Alloc buffers, which are no different
// from ordinary ones there.
func placements(ranks int) []placement {
	return []placement{
		{bench.Processes, ranks, bench.Ordinary},
		{bench.Processes, ranks, bench.Alloc},
		{bench.Goroutines, ranks, bench.Ordinary},
	}
}

var messages = []string{"pingpong", "send", "sendrecv"}

// BenchmarkCollective measures every collective on float32.
// Allreduce runs in more shapes than the others.
func BenchmarkCollective(b *testing.B) {
	for _, call := range bench.Calls() {
		counts, sizes := []int{2, 8}, []int{256, 1 << 20}
		switch {
		case slices.Contains(messages, call) || call == "floor":
			continue
		case call == "allreduce":
			counts, sizes = []int{2, 4, 8}, bench.Sizes
		case call == "barrier":
			sizes = []int{0}
		}
		for _, ranks := range counts {
			for _, p := range placements(ranks) {
				p.benchmark(b, call, sizes...)
			}
		}
	}
}

// BenchmarkMessage measures latency (pingpong, as half a round trip) and
// bandwidth, one way (send) and both (sendrecv).
func BenchmarkMessage(b *testing.B) {
	for _, call := range messages {
		for _, kind := range []string{bench.Processes, bench.Goroutines} {
			placement{kind, 2, bench.Ordinary}.benchmark(b, call, 8, 4<<10, 64<<10, 1<<20, 16<<20)
		}
	}
}

// BenchmarkMany sets AllReduceMany over 200 separate buffers of 4 KiB beside one
// allreduce of the same total: benchstat -col /call.
func BenchmarkMany(b *testing.B) {
	for _, p := range placements(2) {
		p.benchmark(b, "allreduce", 200*4<<10)
		p.benchmark(b, "allreducemany", 200*4<<10)
	}
}

// BenchmarkBesideGarbage gives the mean time of a 16 MiB allreduce, alone and then beside a goroutine
// in each rank that allocates without pause.
func BenchmarkBesideGarbage(b *testing.B) {
	for _, bind := range []bool{true, false} {
		b.Run(fmt.Sprint("bind=", bind), func(b *testing.B) {
			micros := rankbench.Measure(b, bench.Processes, 2, bind, func(ctx context.Context, c *collective.Comm, n int) ([]float64, error) {
				buf := make([]float32, 4<<20)
				loop := bench.Loop{Call: func() error { return collective.AllReduce(ctx, c, buf, collective.Max) }}
				_, warming := loop.Sample(ctx, c, 10)
				alone, err := loop.Sample(ctx, c, n)
				go func() {
					for kept, i := make([][]byte, 1024), 0; ; i++ { // until the rank exits
						kept[i%len(kept)] = make([]byte, 1024)
					}
				}()
				beside, errBeside := loop.Sample(ctx, c, n)
				return []float64{alone, beside}, errors.Join(warming, err, errBeside)
			})
			b.ReportMetric(micros[1]*1e3, "ns/op")
			b.ReportMetric(micros[1]/micros[0], "x-alone")
		})
	}
}

// benchmark runs a sub-benchmark for each size.
func (p placement) benchmark(b *testing.B, call string, sizes ...int) {
	for _, size := range sizes {
		b.Run(fmt.Sprintf("call=%s/kind=%s/ranks=%d/buffers=%s/bytes=%d", call, p.kind, p.ranks, p.buffers, size), func(b *testing.B) {
			k, err := bench.Sum(call, size).For(p.ranks)
			if err != nil {
				b.Fatal(err)
			}
			rankbench.Run(b, p.kind, p.ranks, k, func(ctx context.Context, c *collective.Comm) (*bench.Trial, error) {
				mem, err := bench.Memory(c, bench.Room(k), p.buffers == bench.Alloc)
				if err != nil {
					return nil, err
				}
				return k.Trial(ctx, c, mem), nil
			})
		})
	}
}
