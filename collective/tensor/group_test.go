package tensor_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// foreign hides that a backend is the shared one, so that a Group must pack.
type foreign struct{ tensor.Backend }

// A rank is one rank's view of a test, which goes on after a failure so as to keep
// in step with its peers.
type rank struct {
	*tensor.Group
	t   *testing.T
	ctx context.Context
}

// each runs f on three ranks of both kinds, with the shared backend and a foreign one.
func each(t *testing.T, f func(r rank)) {
	ranktest.Each(t, 3, func(ctx context.Context, c *collective.Comm) error {
		for _, hide := range []bool{false, true} {
			b, err := tensor.Shared(c).Split(ctx, 0, 0)
			if err != nil {
				return err
			}
			if hide {
				b = foreign{b}
			}
			f(rank{tensor.NewGroup(b), t, ctx})
			if err := errors.Join(c.Barrier(ctx), b.Close()); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r rank) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Errorf("rank %d: %v", r.Rank(), err)
	}
}

func (r rank) fails(err, kind error, phrases ...string) {
	r.t.Helper()
	if !errors.Is(err, kind) || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(err.Error(), p) }) {
		r.t.Errorf("rank %d: got %v, want %v with %q", r.Rank(), err, kind, phrases)
	}
}

func (r rank) equal(got, want tensor.Tensor) {
	r.t.Helper()
	if got.DType != want.DType || !slices.Equal(got.Shape, want.Shape) || !slices.Equal(got.Data, want.Data) {
		r.t.Errorf("rank %d: got %v %.16x, want %v %.16x", r.Rank(), got, got.Data, want, want.Data)
	}
}

// pick returns one value on rank 1 and another elsewhere.
func pick[T any](r rank, onRank1, elsewhere T) T {
	if r.Rank() == 1 {
		return onRank1
	}
	return elsewhere
}

// ramp returns a tensor whose element i is scale*(i%50+1).
func ramp[T int8 | int64 | float32 | float64](scale int, shape ...int) tensor.Tensor {
	n := 1
	for _, axis := range shape {
		n *= axis
	}
	data := make([]T, n)
	for i := range data {
		data[i] = T(scale * (i%50 + 1))
	}
	return tensor.Of(data, shape...)
}

func mixed(scale int) []tensor.Tensor {
	ts := []tensor.Tensor{ramp[int8](scale, 3), ramp[float32](scale, 2, 3), ramp[float64](scale, 0, 4), ramp[float32](scale, 200, 100), ramp[int64](scale, 1)}
	for n := range 24 {
		ts = append(ts, ramp[float64](scale, 7000+n))
	}
	return ts
}

func TestFused(t *testing.T) {
	each(t, func(r rank) {
		for _, n := range []int{0, 1, 2, 29} {
			sums, copies := mixed(r.Rank() + 1)[:n], mixed(r.Rank() + 1)[:n]
			r.ok(r.AllReduce(r.ctx, collective.Sum, sums...))
			r.ok(r.Broadcast(r.ctx, 1, copies...))
			wantSums, wantCopies := mixed(6), mixed(2)
			for i := range n {
				r.equal(sums[i], wantSums[i])
				r.equal(copies[i], wantCopies[i])
			}
		}
	})
}

// TestAllocating gives each rank a tensor of another type and shape.
func TestAllocating(t *testing.T) {
	each(t, func(r rank) {
		scalar := tensor.Tensor{DType: tensor.Float64, Data: ramp[float64](5, 1).Data}
		ts, me := []tensor.Tensor{ramp[int8](1, 3), ramp[float32](2, 70, 2, 30), scalar}, r.Rank()
		check := func(got tensor.Tensor, err error, want tensor.Tensor) {
			t.Helper()
			r.ok(err)
			r.equal(got, want)
			clear(got.Data) // Later checks fail if this is not a copy.
		}
		for root := range ts {
			got, err := r.Share(r.ctx, ts[me], root)
			check(got, err, ts[root])
			got, err = r.Scatter(r.ctx, map[int][]tensor.Tensor{root: ts}[me], root)
			check(got, err, ts[me])
			got, err = r.Reduce(r.ctx, ramp[int64](me, 2, 2), collective.Max, root)
			check(got, err, map[int]tensor.Tensor{root: ramp[int64](2, 2, 2)}[me])
			list, err := r.Gather(r.ctx, ts[me], root)
			if r.ok(err); !reflect.DeepEqual(list, map[int][]tensor.Tensor{root: ts}[me]) {
				t.Errorf("rank %d gathered %v", me, list)
			}
		}
		list, err := r.AllGather(r.ctx, ts[me])
		if r.ok(err); !reflect.DeepEqual(list, ts) || ts[0].Data[0] != 1 {
			t.Fatalf("rank %d gathered %v", me, list)
		}
		_, err = tensor.As[float64](list[2])
		r.ok(err)

		rows := [][]int64{{3, 6, 9, 12}, {15, 18}, {21, 24}}[me]
		got, err := r.ReduceScatter(r.ctx, ramp[int64](me, 4, 2), collective.Sum)
		check(got, err, tensor.Of(rows, len(rows)/2, 2))
		got, err = r.ReduceScatter(r.ctx, ramp[int64](me, 0, 2), collective.Sum)
		check(got, err, ramp[int64](0, 0, 2))
	})
}

func TestByName(t *testing.T) {
	each(t, func(r rank) {
		m := tensor.Model{{Name: "a", Tensor: ramp[float32](r.Rank(), 3)}, {Name: "b", Tensor: ramp[float32](r.Rank(), 3)}}
		all := ramp[float32](0, 3, 3)
		r.ok(r.Do(r.ctx, m.Bind("a", tensor.Call{Kind: tensor.AllGather, Dst: all})))
		r.equal(all, tensor.Of([]float32{0, 0, 0, 1, 2, 3, 2, 4, 6}, 3, 3))
		r.ok(r.Do(r.ctx, m.Bind("b", tensor.Call{Kind: tensor.AllReduce, Op: collective.Sum})))
		r.equal(m[0].Tensor, ramp[float32](r.Rank(), 3))
		r.equal(m[1].Tensor, ramp[float32](3, 3))
		r.ok(r.Do(r.ctx, tensor.Call{Kind: tensor.Broadcast, Src: m[0].Tensor, Root: 2}))
		r.equal(m[0].Tensor, ramp[float32](2, 3))
		r.fails(r.Do(r.ctx, m.Bind(pick(r, "a", "b"), tensor.Call{Kind: tensor.Broadcast})), collective.ErrMismatch, `"a"`, `"b"`)
	})
}

func errOf[T any](_ T, err error) error { return err }

func TestOneBadRank(t *testing.T) {
	each(t, func(r rank) {
		ctx, sum := r.ctx, collective.Sum
		good, ints := ramp[float32](1, 2, 3), ramp[int8](1, 4)
		x := pick(r, tensor.Of(make([]float32, 6), 5, 5), good)
		three, m := []tensor.Tensor{good, good, good}, tensor.Model{{Name: "w", Tensor: good}}
		for i, c := range []struct {
			err    error
			phrase string
		}{
			{r.AllReduce(ctx, sum, x), "[5 5]"},
			{r.AllReduce(ctx, sum, ints, x), "tensor 1, shape [5 5]"},
			{r.AllReduce(ctx, pick(r, collective.Xor, sum), ints, good), "xor"},
			{r.AllReduce(ctx, sum, ints, pick(r, ints, good)), "overlap"},
			{r.AllReduce(ctx, sum, ints, good, pick(r, good, ramp[float32](1, 2, 3))), "overlap"},
			{r.Broadcast(ctx, 0, ints, x), "[5 5]"},
			{r.Broadcast(ctx, pick(r, 3, 0), ints, good), "root 3"},
			{errOf(r.Share(ctx, x, 1)), "[5 5]"},
			{errOf(r.Share(ctx, good, pick(r, -1, 0))), "root -1"},
			{errOf(r.Share(ctx, ramp[int8](1, slices.Repeat([]int{1}, 30)...), 1)), "30 axes"},
			{errOf(r.Reduce(ctx, x, sum, 1)), "[5 5]"},
			{errOf(r.ReduceScatter(ctx, x, sum)), "[5 5]"},
			{errOf(r.AllGather(ctx, x)), "[5 5]"},
			{errOf(r.Gather(ctx, good, pick(r, 7, 0))), "root 7"},
			{errOf(r.Scatter(ctx, three[:2], 1)), "2 tensors for 3 ranks"},
			{errOf(r.Scatter(ctx, append(three[:2:2], x), 1)), "[5 5]"},
			{r.Do(ctx, m.Bind(pick(r, "v", "w"), tensor.Call{Kind: tensor.Broadcast})), "no tensor named"},
			{r.Do(ctx, pick(r, append(m, m...), m).Bind("w", tensor.Call{Kind: tensor.Broadcast})), "2 tensors named"},
		} {
			own := pick(r, collective.ErrInvalid, collective.ErrMismatch)
			if r.fails(c.err, own, c.phrase); errors.Is(c.err, pick(r, collective.ErrMismatch, collective.ErrInvalid)) {
				t.Errorf("case %d on rank %d: %v is of both kinds", i, r.Rank(), c.err)
			}
		}
		turned := pick(r, ramp[float32](1, 3, 2), good)
		r.fails(r.AllReduce(ctx, sum, ints, turned), collective.ErrMismatch, "float32[2 3]", "float32[3 2]")
		r.fails(r.Broadcast(ctx, 0, ints, turned), collective.ErrMismatch, "float32[2 3]", "float32[3 2]")
		r.fails(r.AllReduce(ctx, sum, append(mixed(1), turned)...), collective.ErrMismatch, "30 tensors")
		r.fails(r.AllReduce(ctx, sum, pick(r, nil, three[:1])...), collective.ErrMismatch, "no tensors")
		r.equal(ints, ramp[int8](1, 4))
		r.ok(r.AllReduce(ctx, sum, ints, good))
		r.equal(good, ramp[float32](3, 2, 3))
	})
}

func TestMessages(t *testing.T) {
	each(t, func(r rank) {
		next, previous := (r.Rank()+1)%3, (r.Rank()+2)%3
		named := tensor.Call{Kind: tensor.Send, Label: "w", Src: ramp[float32](r.Rank(), 2, 3), Peer: next, Tag: 4}
		sent := make(chan struct{})
		go func() {
			defer close(sent)
			r.ok(r.Send(r.ctx, ramp[float64](r.Rank(), 300, 100), next, 4))
			r.ok(r.Send(r.ctx, ramp[int8](0, 0), next, 4))
			r.fails(r.Send(r.ctx, tensor.Of([]int8{1}, 2), next, 4), collective.ErrInvalid)
			for range 4 {
				r.ok(r.Do(r.ctx, named))
			}
		}()
		for _, want := range []tensor.Tensor{ramp[float64](previous, 300, 100), ramp[int8](0, 0)} {
			got, status, err := r.Recv(r.ctx, collective.AnySource, collective.AnyTag)
			r.ok(err)
			if r.equal(got, want); status != (tensor.Status{Source: previous, Tag: 4, Count: want.Len()}) {
				t.Errorf("rank %d: the status is %+v", r.Rank(), status)
			}
		}
		_, _, err := r.Recv(r.ctx, previous, 4)
		r.fails(err, collective.ErrMismatch, "shape [2]")
		into := func(label string, dst tensor.Tensor) error {
			return r.Do(r.ctx, tensor.Call{Kind: tensor.Recv, Label: label, Dst: dst, Peer: previous, Tag: 4})
		}
		dst := ramp[float32](9, 2, 3)
		r.fails(into("v", dst), collective.ErrMismatch, `"w"`, `"v"`)
		r.fails(into("w", ramp[float32](9, 3, 2)), collective.ErrMismatch, "[2 3]", "[3 2]")
		r.fails(into("w", tensor.Tensor{}), collective.ErrInvalid)
		r.ok(into("w", dst))
		r.equal(dst, ramp[float32](previous, 2, 3))
		r.fails(r.Send(r.ctx, dst, 3, 0), collective.ErrInvalid)
		<-sent
	})
}

func TestAllocMemoryIsNotCopied(t *testing.T) {
	ranktest.Processes(t, 2, func(ctx context.Context, c *collective.Comm) error {
		buf, err := collective.Alloc[float32](c, 30000)
		if err != nil {
			return err
		}
		err = tensor.NewGroup(tensor.Shared(c)).AllReduce(ctx, collective.Sum, tensor.Of(buf[20000:]), tensor.Of(buf[:9000], 90, 100))
		if s := c.Stats(); err == nil && (s.Path != "direct" || s.Total.Calls != 1 || s.Total.StagedBytes != 0) {
			return fmt.Errorf("the statistics are %+v", s)
		}
		return err
	})
}

func TestContextLabelIsAlwaysCompared(t *testing.T) {
	each(t, func(r rank) {
		vector, matrix := ramp[int64](1, 6), ramp[int64](1, 2, 3)
		for _, call := range []func(context.Context) error{
			r.Barrier,
			func(ctx context.Context) error { return r.AllReduce(ctx, collective.Max, vector) },
			func(ctx context.Context) error { return r.AllReduce(ctx, collective.Max, matrix) },
			func(ctx context.Context) error { return r.AllReduce(ctx, collective.Max, vector, matrix) },
			func(ctx context.Context) error { return r.Broadcast(ctx, 0, vector, matrix) },
			func(ctx context.Context) error { _, err := r.AllGather(ctx, vector); return err },
			func(ctx context.Context) error { _, err := r.Split(ctx, -1, 0); return err },
		} {
			r.fails(call(collective.WithLabel(r.ctx, pick(r, "left", "right"))), collective.ErrMismatch, "left", "right")
			r.ok(call(collective.WithLabel(r.ctx, "same")))
		}
	})
}

func TestSplit(t *testing.T) {
	each(t, func(r rank) {
		child, err := r.Split(r.ctx, pick(r, -1, 7), -r.Rank())
		r.ok(err)
		defer child.Close()
		if (child == nil) != (r.Rank() == 1) {
			t.Errorf("rank %d got %v", r.Rank(), child)
		} else if child != nil {
			got, err := child.Share(r.ctx, ramp[int64](r.Rank(), 4), 0)
			r.ok(err)
			r.equal(got, ramp[int64](2, 4))
		}
	})
}

func TestTensorCheck(t *testing.T) {
	good := ramp[int64](1, 2, 3)
	if err := good.Check(); err != nil || good.IsZero() || !(tensor.Tensor{}).IsZero() {
		t.Errorf("Check gives %v, or IsZero is wrong", err)
	}
	for _, bad := range []tensor.Tensor{{}, {DType: 200}, {DType: tensor.Int16, Data: []byte{1}}, tensor.Of([]int8{1}, 2)} {
		if err := bad.Check(); !errors.Is(err, collective.ErrInvalid) {
			t.Errorf("%v: got %v", bad, err)
		}
	}
}

func TestRankLeftOutGetsNoGroup(t *testing.T) {
	ranktest.Goroutines(t, 1, func(ctx context.Context, c *collective.Comm) error {
		none, err := c.Split(ctx, -1, 0)
		if g := tensor.NewGroup(tensor.Shared(none)); g != nil {
			t.Errorf("got %v", g)
		}
		return err
	})
}
