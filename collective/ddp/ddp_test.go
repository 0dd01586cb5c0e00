package ddp_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/ddp"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// A fixture is one rank's Reducer for the network, with a bucket for each layer.
type fixture struct {
	*ddp.Reducer
	t       *testing.T
	ctx     context.Context
	c       *collective.Comm
	g       *tensor.Group
	w, grad []float32
}

func each(t *testing.T, f func(*fixture) error) {
	ranktest.Each(t, 3, func(ctx context.Context, c *collective.Comm) error {
		x := &fixture{t: t, ctx: ctx, c: c, g: tensor.NewGroup(tensor.Shared(c)), w: normal(c.Rank(), weights), grad: make([]float32, weights)}
		if err := x.use(layers(x.grad), ddp.Options{BucketBytes: 1}); err != nil {
			return err
		}
		return f(x)
	})
}

func (x *fixture) use(grads tensor.Model, opts ddp.Options) (err error) {
	x.Reducer, err = ddp.New(x.ctx, x.g, layers(x.w), grads, opts)
	return err
}

func (x *fixture) fill(v float32) { copy(x.grad, slices.Repeat([]float32{v}, weights)) }

func (x *fixture) want(got []float32, v float32) {
	x.t.Helper()
	if slices.ContainsFunc(got, func(g float32) bool { return g != v }) {
		x.t.Errorf("rank %d: got %v, want all %v", x.c.Rank(), got, v)
	}
}

// step takes a step in which this rank has n samples, each with gradient v.
func (x *fixture) step(n int, v float32, wantTotal int) {
	x.t.Helper()
	x.fill(float32(n) * v)
	if total, err := x.Step(x.ctx, n, nil); total != wantTotal || err != nil {
		x.t.Errorf("rank %d: got %d samples and %v, want %d", x.c.Rank(), total, err, wantTotal)
	}
}

// refused checks for ErrInvalid on rank 1, and ErrMismatch elsewhere.
func (x *fixture) refused(err error, phrase string) {
	x.t.Helper()
	kind := collective.ErrMismatch
	if x.c.Rank() == 1 {
		kind = collective.ErrInvalid
	}
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), phrase) {
		x.t.Errorf("rank %d: got %v, want %v with %q", x.c.Rank(), err, kind, phrase)
	}
}

func TestUnevenStepCounts(t *testing.T) {
	each(t, func(x *fixture) error {
		nan, rank := float32(math.NaN()), x.c.Rank()
		x.step([]int{1, 2, 5}[rank], []float32{8, 4, 16}[rank], 8)
		x.want(x.grad, 12)
		x.step([]int{0, 3, 1}[rank], []float32{nan, 1, 5}[rank], 4)
		x.want(x.grad, 2)
		x.step([]int{0, 0, 1}[rank], []float32{nan, nan, 7}[rank], 1)
		x.want(x.grad, 7)
		x.step(0, nan, 0)
		x.want(x.grad, 0)
		return nil
	})
}

func TestACallDuringAStepIsRefused(t *testing.T) {
	each(t, func(x *fixture) error {
		x.fill(float32(x.c.Rank()))
		_, err := x.Step(x.ctx, 1, func(func(int)) error {
			if x.c.Rank() == 1 {
				_, errStep := x.Step(x.ctx, 1, nil)
				for _, err := range []error{errStep, x.Reduce(x.ctx, collective.Sum), x.Broadcast(x.ctx, 0)} {
					x.refused(err, "another call of this Reducer")
				}
			}
			return nil
		})
		x.want(x.grad, 1)
		return err
	})
}

func TestBucketsMoveDuringBackward(t *testing.T) {
	each(t, func(x *fixture) error {
		before := x.c.Stats().Total.Calls
		x.fill(float32(x.c.Rank()))
		_, err := x.Step(x.ctx, 1, func(ready func(int)) error {
			var layers sync.WaitGroup
			layers.Go(func() { ready(1) })
			layers.Go(func() { ready(2) })
			layers.Wait()
			// The count and two buckets must finish while this waits.
			for x.c.Stats().Total.Calls < before+3 && x.ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			return x.ctx.Err()
		})
		x.want(x.grad, 1)
		return err
	})
}

func TestFrozenAndOperators(t *testing.T) {
	each(t, func(x *fixture) error {
		own, grads := float32(x.c.Rank()+1), layers(x.grad)
		copy(x.w, normal(x.c.Rank(), weights))
		if err := x.use(tensor.Model{{Name: "b"}, grads[2]}, ddp.Options{}); err != nil {
			return err
		}
		if !slices.Equal(x.w, normal(0, weights)) {
			t.Error("New did not copy all the parameters")
		}
		for i, op := range []tensor.Op{collective.Sum, collective.Mean, collective.Max, collective.Min} {
			x.fill(own)
			before := x.c.Stats().Total.Calls
			if err := x.Reduce(x.ctx, op); err != nil || x.c.Stats().Total.Calls != before+1 {
				return errors.Join(err, fmt.Errorf("%v did not take one call", op))
			}
			x.want(x.grad[vStart:], []float32{6, 2, 3, 1}[i])
		}
		_, err := x.Step(x.ctx, 1, func(ready func(int)) error { ready(0); return nil })
		x.want(x.grad[:vStart], own)

		x.w[0] = own
		err = errors.Join(err, x.Broadcast(x.ctx, 2))
		x.want(x.w[:1], 3)
		return err
	})
}

func TestHalfTransport(t *testing.T) {
	each(t, func(x *fixture) error {
		if err := x.use(layers(x.grad), ddp.Options{Transport: tensor.Float16}); err != nil {
			return err
		}
		// Each rank's sum is far beyond float16, and so is the sum of their means.
		x.step([]int{512, 256, 256}[x.c.Rank()], 60000, 1024)
		x.want(x.grad, 60000)
		if bytes := x.c.Stats().Last.Bytes; bytes != 2*weights {
			t.Errorf("%d gradients took %d bytes", weights, bytes)
		}
		err := x.Reduce(x.ctx, collective.Mean)
		x.want(x.grad, 60000)
		err = errors.Join(err, x.Reduce(x.ctx, collective.Sum))
		x.want(x.grad, 180000)
		return err
	})
}

func TestAllocGradientsAreNotCopied(t *testing.T) {
	ranktest.Processes(t, 2, func(ctx context.Context, c *collective.Comm) error {
		flat, err := collective.Alloc[float32](c, 48*2000) // Every bucket is large enough to go direct.
		if err != nil {
			return err
		}
		var params, grads tensor.Model
		for part := range slices.Chunk(flat, 2000) {
			name := fmt.Sprint(len(grads))
			params = append(params, tensor.Named{Name: name, Tensor: tensor.Of(slices.Clone(part))})
			grads = append(grads, tensor.Named{Name: name, Tensor: tensor.Of(part)})
		}
		r, err := ddp.New(ctx, tensor.NewGroup(tensor.Shared(c)), params, grads, ddp.Options{BucketBytes: 100_000})
		if err != nil {
			return err
		}
		staged := c.Stats().Total.StagedBytes
		flat[0] = float32(c.Rank())
		_, err = r.Step(ctx, 1, nil)
		if s := c.Stats(); s.Path != "direct" || s.Total.StagedBytes != staged || flat[0] != 0.5 {
			t.Errorf("the mean is %v, and the statistics are %+v", flat[0], s)
		}
		return err
	})
}

func TestFailedBackward(t *testing.T) {
	each(t, func(x *fixture) error {
		own := errors.New("the loss is NaN")
		for _, readied := range [][]int{nil, {2}, {2, 1, 0}} {
			for _, test := range []struct {
				phrase string
				fail   func(ready func(int)) error
			}{
				{"the loss is NaN", func(func(int)) error { return own }},
				{"ready(3)", func(ready func(int)) error { ready(3); return nil }},
				{"twice", func(ready func(int)) error { ready(0); ready(0); return nil }},
				{"panicked", func(func(int)) error { panic("oops") }},
				{"Goexit", func(func(int)) error { runtime.Goexit(); return nil }},
			} {
				var err error
				var step sync.WaitGroup
				step.Go(func() {
					defer func() {
						if v := recover(); (v == "oops") != (x.c.Rank() == 1 && test.phrase == "panicked") {
							t.Errorf("rank %d recovered %v", x.c.Rank(), v)
						}
					}()
					_, err = x.Step(x.ctx, 1, func(ready func(int)) error {
						for _, i := range readied {
							ready(i)
						}
						if x.c.Rank() != 1 {
							return nil
						}
						return test.fail(ready)
					})
				})
				if step.Wait(); x.c.Rank() != 1 || test.phrase != "panicked" && test.phrase != "Goexit" {
					x.refused(err, test.phrase)
				}
				if x.c.Rank() == 1 && test.phrase == own.Error() && !errors.Is(err, own) {
					t.Errorf("%v does not wrap backward's error", err)
				}
				x.step(1, float32(x.c.Rank()), 3)
				x.want(x.grad, 1)
			}
		}
		_, err := x.Step(x.ctx, []int{1, -1, 1}[x.c.Rank()], nil)
		x.refused(err, "-1 samples")
		e, ok := errors.AsType[*collective.Error](err)
		if !ok || !slices.Equal(e.Ranks, []int{1}) || x.c.Rank() != 1 && !strings.HasPrefix(err.Error(), "ddp: the step failed on rank 1: ") {
			t.Errorf("rank %d: %v does not lead with the rank at fault", x.c.Rank(), err)
		}
		return nil
	})
}

func TestBadModels(t *testing.T) {
	each(t, func(x *fixture) error {
		try := func(change func(grads tensor.Model, opts *ddp.Options)) error {
			grads, opts := layers(x.grad), ddp.Options{}
			if x.c.Rank() == 1 {
				change(grads, &opts)
			}
			return x.use(grads, opts)
		}
		x.refused(try(func(m tensor.Model, _ *ddp.Options) { m[1].Name = "c" }), "no parameter")
		x.refused(try(func(m tensor.Model, _ *ddp.Options) { m[1].Name = "v" }), "two gradients")
		x.refused(try(func(m tensor.Model, _ *ddp.Options) { m[0].Tensor.Shape = []int{5, 8} }), "float32[8 5]")
		x.refused(try(func(m tensor.Model, _ *ddp.Options) { m[0].Tensor.Shape = []int{9} }), "does not fit")
		x.refused(try(func(m tensor.Model, _ *ddp.Options) { m[1].Tensor = m[2].Tensor }), "overlap")
		x.refused(try(func(m tensor.Model, _ *ddp.Options) { copy(m, layers(x.w)) }), "shares memory with parameter")
		x.refused(try(func(m tensor.Model, _ *ddp.Options) { m[1].Tensor = tensor.Of(x.w[1:][:hidden]) }), "shares memory with parameter")
		x.refused(try(func(m tensor.Model, _ *ddp.Options) { copy(m, tensor.Model{{Name: "W"}, {Name: "b"}, {Name: "v"}}) }), "no gradients")
		x.refused(x.use([]tensor.Model{layers(x.grad), nil, layers(x.grad)}[x.c.Rank()], ddp.Options{}), "no gradients")
		x.refused(try(func(_ tensor.Model, o *ddp.Options) { o.BucketBytes = -1 }), "BucketBytes")
		x.refused(try(func(_ tensor.Model, o *ddp.Options) { o.Transport = tensor.Int8 }), "Transport")
		for i, err := range []error{
			try(func(m tensor.Model, _ *ddp.Options) { m[1].Tensor = tensor.Tensor{} }),
			try(func(m tensor.Model, _ *ddp.Options) { m[2].Tensor.DType = tensor.Int32 }),
			try(func(_ tensor.Model, o *ddp.Options) { o.Transport = tensor.BFloat16 }),
		} {
			both := [][]string{{"gradient b", "gradient v"}, {"float32[8]", "int32[8]"}, {":float32", ":bfloat16"}}[i]
			if !errors.Is(err, collective.ErrMismatch) || !strings.Contains(err.Error(), both[0]) || !strings.Contains(err.Error(), both[1]) {
				t.Errorf("got %v, want a mismatch that shows %q", err, both)
			}
		}

		counts := slices.Repeat([]int32{1 << x.c.Rank()}, hidden)
		if err := x.use(tensor.Model{{Name: "b", Tensor: tensor.Of(counts)}}, ddp.Options{}); err != nil {
			return err
		}
		if _, err := x.Step(x.ctx, 1, nil); !errors.Is(err, collective.ErrInvalid) {
			t.Errorf("a mean of integers got %v", err)
		}
		if err := x.Reduce(x.ctx, collective.Or); err != nil || counts[0] != 7 {
			t.Errorf("or gave %v, %v", counts, err)
		}
		return nil
	})
}

func TestLostPeerEndsAStep(t *testing.T) {
	each(t, func(x *fixture) error {
		if x.c.Rank() == 1 {
			return x.c.Close()
		}
		_, err := x.Step(x.ctx, 1, func(ready func(int)) error { ready(2); ready(1); return nil })
		if !errors.Is(err, collective.ErrPeerLost) {
			t.Errorf("got %v", err)
		}
		return nil
	})
}

func TestTwinReducersAreNotConfused(t *testing.T) {
	each(t, func(x *fixture) error {
		first := x.Reducer
		if err := x.use(layers(x.grad), ddp.Options{BucketBytes: 1}); err != nil {
			return err
		}
		r := []*ddp.Reducer{first, x.Reducer, first}[x.c.Rank()]
		_, err := r.Step(x.ctx, 1, nil)
		for i, err := range []error{err, r.Reduce(x.ctx, collective.Mean), r.Reduce(x.ctx, collective.Sum), r.Broadcast(x.ctx, 0)} {
			if !errors.Is(err, collective.ErrMismatch) || !strings.Contains(err.Error(), "Reducer") {
				t.Errorf("call %d: got %v", i, err)
			}
		}
		x.step(1, 2, 3)
		x.want(x.grad, 2)
		return nil
	})
}

func TestALabelCannotPassForAFailedStep(t *testing.T) {
	each(t, func(x *fixture) error {
		ctx := collective.WithLabel(x.ctx, []string{"a", "an invalid argument", "a"}[x.c.Rank()])
		if _, err := x.Step(ctx, 1, nil); !errors.Is(err, collective.ErrMismatch) || !strings.HasPrefix(err.Error(), "ddp: step: ") {
			t.Errorf("got %v", err)
		}
		return nil
	})
}

// Of each 50 gradients, 49 are small enough to pack. A bucket holds about 100.
func TestManySmallGradientsArePacked(t *testing.T) {
	ranktest.Each(t, 3, func(ctx context.Context, c *collective.Comm) error {
		var params, grads tensor.Model
		var bufs [][]float32
		for i := range 210 {
			n := i % 50
			if n == 49 {
				n = 1000
			}
			bufs = append(bufs, make([]float32, n))
			params = append(params, tensor.Named{Name: fmt.Sprint(i), Tensor: tensor.Of(make([]float32, n))})
			grads = append(grads, tensor.Named{Name: fmt.Sprint(i), Tensor: tensor.Of(bufs[i])})
		}
		r, err := ddp.New(ctx, tensor.NewGroup(tensor.Shared(c)), params, grads, ddp.Options{BucketBytes: 17_500})
		if err != nil {
			return err
		}
		before := c.Stats().Total.Calls
		_, err = r.Step(ctx, 1+c.Rank()*c.Rank(), func(ready func(int)) error {
			for i, buf := range slices.Backward(bufs) {
				for k := range buf {
					buf[k] = float32(1000*i + k + c.Rank())
				}
				ready(i)
			}
			return nil
		})
		for i, buf := range bufs {
			for k, got := range buf {
				if want := float32(3*(1000*i+k)+3) / 8; got != want {
					return fmt.Errorf("element %d of gradient %d is %v, want %v", k, i, got, want)
				}
			}
		}
		if calls := c.Stats().Total.Calls - before; calls != 6 {
			t.Errorf("%d calls, want the count, two for each full bucket and one for the last", calls)
		}
		return err
	})
}
