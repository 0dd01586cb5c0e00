package world_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/world"
)

func newWorld(t *testing.T, size int) *world.World {
	t.Helper()
	w, err := world.New(size)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { w.Close() })
	return w
}

// random returns values of many magnitudes, so that a sum depends on its order.
func random(rng *rand.Rand, lens []int) [][]float32 {
	bufs := make([][]float32, len(lens))
	for r, n := range lens {
		for range n {
			bufs[r] = append(bufs[r], (rng.Float32()-0.5)*float32(int(1)<<rng.IntN(20)))
		}
	}
	return bufs
}

func clone[T any](bufs [][]T) [][]T {
	out := make([][]T, len(bufs))
	for r := range bufs {
		out[r] = slices.Clone(bufs[r])
	}
	return out
}

func equal[T comparable](a, b [][]T) bool { return slices.EqualFunc(a, b, slices.Equal) }

func everywhere[T any](value T, size int) []T { return slices.Repeat([]T{value}, size) }

// fold is the serial reference for reductions.
func fold(src [][]float32, combine func(acc, next []float32)) []float32 {
	acc := slices.Clone(src[0])
	for _, next := range src[1:] {
		combine(acc, next)
	}
	return acc
}

// deal is the serial reference for shards.
func deal(whole []float32, size int) (parts [][]float32) {
	for ; size > 0; size-- {
		n := (len(whole) + size - 1) / size
		parts, whole = append(parts, whole[:n]), whole[n:]
	}
	return parts
}

// route is the serial reference for all-to-all.
func route(src [][]float32, counts [][]int) [][]float32 {
	dst := make([][]float32, len(src))
	for from, rest := range src {
		for to, n := range counts[from] {
			dst[to], rest = append(dst[to], rest[:n]...), rest[n:]
		}
	}
	return dst
}

func elementwise(f func(a, b float32) float32) func(acc, next []float32) {
	return func(acc, next []float32) {
		for i := range acc {
			acc[i] = f(acc[i], next[i])
		}
	}
}

var (
	add      = elementwise(func(a, b float32) float32 { return a + b })
	subtract = elementwise(func(a, b float32) float32 { return a - b })
	greatest = elementwise(func(a, b float32) float32 { return max(a, b) })
)

// expect returns a function that checks an operation's results. It then spoils
// them, which shows up any that share memory with each other or with an input.
func expect(t *testing.T, op string, want ...[]float32) func([][]float32, world.Stats, error) {
	return func(got [][]float32, stats world.Stats, err error) {
		t.Helper()
		if err != nil || len(got) != len(want) {
			t.Fatalf("%s: %d results, error %v", op, len(got), err)
		}
		for r := range got {
			if !slices.Equal(got[r], want[r]) {
				t.Errorf("%s: result %d is wrong", op, r)
			}
			clear(got[r])
		}
		if bytes := 4 * len(slices.Concat(want...)); stats.Bytes != int64(bytes) || stats.Path == "" {
			t.Errorf("%s: %+v for %d bytes", op, stats, bytes)
		}
	}
}

func rooted(got []float32, stats world.Stats, err error) ([][]float32, world.Stats, error) {
	return [][]float32{got}, stats, err
}

// sweep runs test on several sizes and lengths, with inputs that must not change.
func sweep(t *testing.T, test func(t *testing.T, w *world.World, rng *rand.Rand, n int, input func([]int) [][]float32)) {
	for _, size := range []int{1, 2, 3, 5} {
		w := newWorld(t, size)
		for _, n := range []int{0, 1, 4, 67, 10_001} {
			t.Run(fmt.Sprintf("%d ranks/%d", size, n), func(t *testing.T) {
				rng := rand.New(rand.NewPCG(uint64(size), uint64(n)))
				test(t, w, rng, n, func(lens []int) [][]float32 {
					src := random(rng, lens)
					before := clone(src)
					t.Cleanup(func() {
						if !equal(src, before) {
							t.Error("an input has changed")
						}
					})
					return src
				})
			})
		}
	}
}

func TestReductions(t *testing.T) {
	sweep(t, func(t *testing.T, w *world.World, _ *rand.Rand, n int, input func([]int) [][]float32) {
		ctx, size := t.Context(), w.Size()
		src := input(everywhere(n, size))
		for op, reference := range map[collective.Op]func(acc, next []float32){collective.Sum: add, collective.Max: greatest} {
			want, bufs := fold(src, reference), clone(src)
			stats, err := world.AllReduce(ctx, w, bufs, op)
			expect(t, "AllReduce", everywhere(want, size)...)(bufs, stats, err)
			expect(t, "ReduceScatter", deal(want, size)...)(world.ReduceScatter(ctx, w, src, op))
			for root := range size {
				expect(t, "Reduce", want)(rooted(world.Reduce(ctx, w, src, op, root)))
			}
		}
		want, bufs := fold(src, subtract), clone(src)
		stats, err := world.AllReduceFunc(ctx, w, bufs, subtract)
		expect(t, "AllReduceFunc", everywhere(want, size)...)(bufs, stats, err)
		expect(t, "ReduceScatterFunc", deal(want, size)...)(world.ReduceScatterFunc(ctx, w, src, subtract))
		expect(t, "ReduceFunc", want)(rooted(world.ReduceFunc(ctx, w, src, subtract, size-1)))
	})
}

func TestGathersAndScatters(t *testing.T) {
	sweep(t, func(t *testing.T, w *world.World, rng *rand.Rand, n int, input func([]int) [][]float32) {
		ctx, size := t.Context(), w.Size()
		uneven := make([]int, size)
		for r := range uneven {
			uneven[r] = rng.IntN(n + 1)
		}
		for _, lens := range [][]int{everywhere(n, size), uneven} {
			src := input(lens)
			joined := slices.Concat(src...)
			expect(t, "AllGather", everywhere(joined, size)...)(world.AllGather(ctx, w, src))
			for root := range size {
				expect(t, "Gather", joined)(rooted(world.Gather(ctx, w, src, root)))
				expect(t, "Broadcast", everywhere(src[root], size)...)(world.Broadcast(ctx, w, src[root], root))
				expect(t, "Scatter", deal(src[root], size)...)(world.Scatter(ctx, w, src[root], root))
			}
		}
	})
}

func TestAllToAll(t *testing.T) {
	sweep(t, func(t *testing.T, w *world.World, rng *rand.Rand, n int, input func([]int) [][]float32) {
		ctx, size := t.Context(), w.Size()
		src := input(everywhere(n*size, size))
		expect(t, "AllToAll", route(src, everywhere(everywhere(n, size), size))...)(world.AllToAll(ctx, w, src))

		counts, lens := make([][]int, size), make([]int, size)
		for from := range size {
			counts[from] = make([]int, size)
			for to := range size {
				if from != 2 && to != 2 { // an empty row and column
					counts[from][to] = rng.IntN(n + 1)
					lens[from] += counts[from][to]
				}
			}
		}
		src = input(lens)
		expect(t, "AllToAllV", route(src, counts)...)(world.AllToAllV(ctx, w, src, counts))
	})
}

func TestSendRecv(t *testing.T) {
	sweep(t, func(t *testing.T, w *world.World, rng *rand.Rand, n int, input func([]int) [][]float32) {
		for from, src := range input(everywhere(n, w.Size())) {
			for to := range w.Size() {
				buf := everywhere[float32](-1, n+2)
				stats, err := world.SendRecv(t.Context(), w, buf[1:n+1], src, from, to, rng.IntN(1<<30))
				expect(t, "SendRecv", src)(rooted(buf[1:n+1], stats, err))
				if buf[0] != -1 || buf[n+1] != -1 {
					t.Error("SendRecv wrote outside its range")
				}
			}
		}
	})
}

func TestInputsMayShareMemory(t *testing.T) {
	w, one := newWorld(t, 3), everywhere[float32](2, 5000)
	expect(t, "Reduce", everywhere[float32](6, 5000))(rooted(world.Reduce(t.Context(), w, everywhere(one, 3), collective.Sum, 1)))
}

func TestElementsOfNoSize(t *testing.T) {
	got, stats, err := world.AllGather(t.Context(), newWorld(t, 2), [][]struct{}{{{}}, {{}, {}}})
	if err != nil || len(got[0]) != 3 || len(got[1]) != 3 || stats.Bytes != 0 {
		t.Errorf("got %v, %+v, %v", got, stats, err)
	}
}

func TestMake(t *testing.T) {
	w := newWorld(t, 3)
	if w.Size() != 3 || w.Transport() != "in-process" {
		t.Errorf("size %d, transport %q", w.Size(), w.Transport())
	}
	if got, err := world.Make[int8](w, 2); err != nil || !equal(got, [][]int8{{0, 0}, {0, 0}, {0, 0}}) {
		t.Errorf("one length: %v, %v", got, err)
	}
	if got, err := world.Make[int8](w, 1, 0, 2); err != nil || !equal(got, [][]int8{{0}, {}, {0, 0}}) {
		t.Errorf("one length each: %v, %v", got, err)
	}
}

func TestStatsDescribeOneCall(t *testing.T) {
	t.Setenv("HUDDLE_CHUNK", "") // Forced sizes would change the paths.
	t.Setenv("HUDDLE_INLINE", "")
	ctx, w := t.Context(), newWorld(t, 3)
	bufs := clone(everywhere(make([]float32, 50_000), 3))
	for range 2 {
		var calls atomic.Int64
		got, err := world.AllReduceFunc(ctx, w, bufs, func(_, _ []float32) { calls.Add(1) })
		if want := (world.Stats{Path: "direct", Steps: 2, Bytes: 600_000, KernelCalls: calls.Load()}); err != nil || got != want || got.KernelCalls == 0 {
			t.Errorf("allreduce: %+v, %v; want %+v", got, err, want)
		}
	}
	if got, err := world.SendRecv(ctx, w, bufs[1], bufs[0], 0, 1, 0); err != nil || got != (world.Stats{Path: "message", Bytes: 200_000}) {
		t.Errorf("sendrecv: %+v, %v", got, err)
	}
	if _, got, err := world.Broadcast(ctx, w, []byte{1}, 0); err != nil || got != (world.Stats{Path: "inline", Steps: 1, Bytes: 3}) {
		t.Errorf("broadcast: %+v, %v", got, err)
	}
}
