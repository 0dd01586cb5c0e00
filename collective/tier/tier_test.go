package tier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/x448/float16"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/collective/tensor/backendtest"
	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/testkit/ranktest"
	"github.com/huddle/huddle/simd"
)

// A hook stands in for a backend's Do.
type hook func(ctx context.Context, b tensor.Backend, c tensor.Call) error

// hooked is a backend with a hook, which the groups split from it inherit.
type hooked struct {
	tensor.Backend
	do hook
}

func (h hooked) Do(ctx context.Context, c tensor.Call) error { return h.do(ctx, h.Backend, c) }

func (h hooked) Split(ctx context.Context, color, key int) (_ tensor.Backend, err error) {
	if h.Backend, err = h.Backend.Split(ctx, color, key); h.Backend == nil {
		return nil, err
	}
	return h, nil
}

// onHosts runs f on goroutine ranks, each on the host that its letter of layout
// names. Their network is shared memory, with a hook unless that is nil. meet is a
// barrier that works whatever has become of b.
func onHosts(t *testing.T, layout string, do hook, f func(ctx context.Context, b *backend, meet func() error) error) {
	t.Helper()
	if !job.Processes {
		t.Skip("on this system every rank is a host")
	}
	ranktest.Goroutines(t, len(layout), func(ctx context.Context, c *collective.Comm) error {
		net, err := tensor.Shared(c).Split(ctx, 0, 0)
		if err != nil {
			return err
		}
		if do != nil {
			net = hooked{net, do}
		}
		b, err := New(ctx, net, layout[c.Rank():][:1])
		if err != nil {
			return err
		}
		defer b.Close()
		meet := func() error { return c.Barrier(ctx) }
		if err := f(ctx, b.(*backend), meet); err != nil {
			return err
		}
		return meet()
	})
}

func setRailBytes(t *testing.T, n int) {
	old := railBytes
	railBytes = n
	t.Cleanup(func() { railBytes = old })
}

func allReduce(t tensor.Tensor, op tensor.Op) tensor.Call {
	return tensor.Call{Kind: tensor.AllReduce, Dst: t, Src: t, Op: op}
}

func TestConforms(t *testing.T) {
	setRailBytes(t, 40_008) // several chunks, the last one short
	for _, layout := range []string{"a", "aa", "ab", "aabb", "abaa", "bacabcb"} {
		t.Run(layout, func(t *testing.T) {
			t.Parallel()
			onHosts(t, layout, nil, func(ctx context.Context, b *backend, _ func() error) error {
				return backendtest.TestBackend(ctx, b)
			})
		})
	}
}

func TestFindsHosts(t *testing.T) {
	onHosts(t, "babcab", nil, func(_ context.Context, b *backend, _ func() error) error {
		if got := fmt.Sprint(b.members, b.rails); got != "[[0 2 5] [1 4] [3]] 1" {
			return fmt.Errorf("the hosts and rails are %s", got)
		}
		return nil
	})
}

// reducesTo checks all three reductions of many copies of this rank's value.
func reducesTo[T tensor.Number](ctx context.Context, b *backend, op tensor.Op, mine, want T) error {
	const n = 67
	for _, kind := range []tensor.Kind{tensor.AllReduce, tensor.Reduce, tensor.ReduceScatter} {
		dst, root := make([]T, n), b.size-1
		if lo, hi := collective.Shard(n, b.rank, b.size); kind == tensor.ReduceScatter {
			dst = dst[lo:hi]
		}
		c := tensor.Call{Kind: kind, Dst: tensor.Of(dst), Src: tensor.Of(slices.Repeat([]T{mine}, n)), Op: op, Root: root}
		if err := b.Do(ctx, c); err != nil {
			return err
		}
		if (kind != tensor.Reduce || b.rank == root) && !slices.Equal(dst, slices.Repeat([]T{want}, len(dst))) {
			return fmt.Errorf("%v: rank %d has %v, want %v throughout", c, b.rank, dst, want)
		}
	}
	return nil
}

// Each of these comes out differently if a host's partial result is rounded or divided.
func TestRoundsAndDividesOnce(t *testing.T) {
	setRailBytes(t, 40)
	onHosts(t, "abbab", nil, func(ctx context.Context, b *backend, _ func() error) error {
		r, brain, half := b.rank, simd.NewBFloat16, float16.Fromfloat32
		return errors.Join(
			reducesTo(ctx, b, collective.Sum, brain([]float32{256, 1, 1, 1, 1}[r]), brain(260)),
			reducesTo(ctx, b, collective.Mean, half(60000), half(60000)),
			reducesTo(ctx, b, collective.Product, half([]float32{1024, 0x1p-10, 0x1p-10, 1024, 3}[r]), half(3)),
			reducesTo(ctx, b, collective.Mean, float16.Frombits(1), float16.Frombits(1)),
			reducesTo(ctx, b, collective.Mean, []float64{1, 0, 0, 0, 2}[r], 0.6),
		)
	})
}

func TestNetworkGetsAQuarterOfTheBytes(t *testing.T) {
	var handed atomic.Int64
	count := func(ctx context.Context, b tensor.Backend, c tensor.Call) error {
		handed.Add(int64(max(len(c.Src.Data), len(c.Dst.Data))))
		return b.Do(ctx, c)
	}
	var flat, tiered int64
	onHosts(t, "aaaabbbb", count, func(ctx context.Context, b *backend, meet func() error) error {
		data := slices.Repeat([]float32{1}, 16<<20/4)
		measure := func(on tensor.Backend, total *int64) error {
			err := meet()
			before := handed.Load()
			err = errors.Join(err, meet(), on.Do(ctx, allReduce(tensor.Of(data), collective.Sum)), meet())
			if b.rank == 0 {
				*total = handed.Load() - before
			}
			return err
		}
		if err := errors.Join(measure(b.net, &flat), measure(b, &tiered)); err != nil {
			return err
		}
		for i := 0; i < len(data); i += 1021 {
			if data[i] != 64 {
				return fmt.Errorf("after two sums over 8 ranks, element %d is %v", i, data[i])
			}
		}
		return nil
	})
	t.Logf("flat: %d bytes; in two tiers: %d", flat, tiered)
	if flat != 8*16<<20 || tiered == 0 || tiered > flat/4 {
		t.Errorf("the network was handed %d bytes, against %d by the flat call", tiered, flat)
	}
}

// The network holds each chunk until shared memory has begun on the next, which
// would deadlock if the tiers took turns.
func TestTiersOverlap(t *testing.T) {
	const chunks = 4
	setRailBytes(t, 64)
	onHosts(t, "abab", nil, func(ctx context.Context, b *backend, _ func() error) error {
		crossing, next := 0, make(chan struct{})
		b.rail.Backend = hooked{b.rail.Backend, func(ctx context.Context, rail tensor.Backend, c tensor.Call) error {
			if c.Kind == tensor.AllReduce {
				if crossing++; crossing < chunks {
					select {
					case <-next:
					case <-ctx.Done():
					}
				}
			}
			return rail.Do(ctx, c)
		}}
		begun := 0
		b.local.Backend = hooked{b.local.Backend, func(ctx context.Context, local tensor.Backend, c tensor.Call) error {
			if c.Kind == tensor.ReduceScatter {
				if begun++; begun > 1 {
					select {
					case next <- struct{}{}:
					case <-ctx.Done():
					}
				}
			}
			return local.Do(ctx, c)
		}}
		err := b.Do(ctx, allReduce(tensor.Of(make([]byte, chunks*2*64)), collective.Sum))
		if err == nil && crossing != chunks {
			err = fmt.Errorf("%d chunks crossed the network, want %d", crossing, chunks)
		}
		return err
	})
}
