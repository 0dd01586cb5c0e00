package backendtest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/collective/tensor/backendtest"
	"github.com/huddle/huddle/internal/testkit/ranktest"
	"github.com/huddle/huddle/simd"
)

func TestShared(t *testing.T) {
	for _, size := range []int{1, 2, 3, 5} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			ranktest.Each(t, size, func(ctx context.Context, c *collective.Comm) error {
				if err := backendtest.TestBackend(ctx, tensor.Shared(c)); err != nil {
					return err
				}
				return c.Barrier(ctx)
			})
		})
	}
}

// faulty is a backend with some methods replaced, in the groups split from it too.
type faulty struct {
	tensor.Backend
	do    func(ctx context.Context, b tensor.Backend, c tensor.Call) error
	recv  func(s tensor.Status) tensor.Status
	key   func(key int) int
	cause func(cause error) error
}

func (f faulty) Do(ctx context.Context, c tensor.Call) error {
	if f.do == nil {
		return f.Backend.Do(ctx, c)
	}
	return f.do(ctx, f.Backend, c)
}

func (f faulty) Recv(ctx context.Context, dst tensor.Tensor, from, tag int) (tensor.Status, error) {
	s, err := f.Backend.Recv(ctx, dst, from, tag)
	if f.recv != nil {
		s = f.recv(s)
	}
	return s, err
}

func (f faulty) Abort(cause error) {
	if f.cause != nil {
		cause = f.cause(cause)
	}
	f.Backend.Abort(cause)
}

func (f faulty) Split(ctx context.Context, color, key int) (_ tensor.Backend, err error) {
	if f.key != nil {
		key = f.key(key)
	}
	if f.Backend, err = f.Backend.Split(ctx, color, key); f.Backend == nil {
		return nil, err
	}
	return f, nil
}

// before is a backend that changes each call before making it.
func before(change func(c *tensor.Call)) faulty {
	return faulty{do: func(ctx context.Context, b tensor.Backend, c tensor.Call) error {
		change(&c)
		return b.Do(ctx, c)
	}}
}

// after is a backend that meddles with a call's tensors once it has succeeded.
func after(meddle func(rank int, c tensor.Call)) faulty {
	return faulty{do: func(ctx context.Context, b tensor.Backend, c tensor.Call) error {
		err := b.Do(ctx, c)
		if err == nil {
			meddle(b.Rank(), c)
		}
		return err
	}}
}

// roundsEachTime sums bfloat16 two operands at a time.
func roundsEachTime(ctx context.Context, b tensor.Backend, c tensor.Call) error {
	if c.Kind != tensor.AllReduce || c.Src.DType != tensor.BFloat16 || c.Op != collective.Sum {
		return b.Do(ctx, c)
	}
	n := c.Src.Len()
	all := make([]simd.BFloat16, n*b.Size())
	err := b.Do(ctx, tensor.Call{Kind: tensor.AllGather, Dst: tensor.Of(all), Src: c.Src})
	for r := 1; r < b.Size() && err == nil; r++ {
		err = simd.Reduce(simd.Sum, all[:n], all[:n], all[r*n:][:n])
	}
	copy(c.Dst.Data, tensor.Of(all).Data)
	return err
}

func TestFaultyBackendsFail(t *testing.T) {
	for _, test := range []struct {
		name, want string
		backend    faulty
	}{
		{"ignores the key", "split: after Split", faulty{key: func(int) int { return 0 }}},
		{"sums for a mean", "operators: allreduce of float16[67], mean", before(func(c *tensor.Call) {
			if c.Op == collective.Mean {
				c.Op = collective.Sum
			}
		})},
		{"rounds each time", "16-bit floats round once", faulty{do: roundsEachTime}},
		{"differs in one bit", "has other bits", after(func(rank int, c tensor.Call) {
			if c.Kind == tensor.AllReduce && rank == 1 && c.Dst.Len() > 10000 {
				c.Dst.Data[4000] ^= 1
			}
		})},
		{"adds booleans as bytes", "operators: allreduce of bool[67], sum", before(func(c *tensor.Call) {
			if c.Src.DType == tensor.Bool {
				c.Src.DType, c.Dst.DType = tensor.Uint8, tensor.Uint8
			}
		})},
		{"drops an imaginary part", "operators: allreduce of complex128[67], sum", after(func(_ int, c tensor.Call) {
			if c.Dst.DType == tensor.Complex128 && c.Dst.Len() > 0 {
				clear(c.Dst.Data[8:16])
			}
		})},
		{"refuses a type", "not yet", before(func(c *tensor.Call) {
			if c.Src.DType == tensor.Complex64 {
				c.Invalid = errors.New("not yet")
			}
		})},
		{"uses Src as scratch", "Src, which must not change", after(func(_ int, c tensor.Call) {
			if c.Kind == tensor.Reduce {
				clear(c.Src.Data)
			}
		})},
		{"loses the tag", "the largest tag: the Status", faulty{recv: func(s tensor.Status) tensor.Status {
			s.Tag = 0
			return s
		}}},
		{"ignores labels", "another label on rank 0", before(func(c *tensor.Call) { c.Label = "" })},
		{"ignores shapes", "a shape that does not fit", before(func(c *tensor.Call) { c.Src.Shape, c.Dst.Shape = nil, nil })},
		{"takes no part when invalid", "invalid calls:", faulty{do: func(ctx context.Context, b tensor.Backend, c tensor.Call) error {
			if err := c.Check(b.Rank(), b.Size()); err != nil {
				return err
			}
			return b.Do(ctx, c)
		}}},
		{"ignores contexts", "context had ended", faulty{do: func(ctx context.Context, b tensor.Backend, c tensor.Call) error {
			return b.Do(context.WithoutCancel(ctx), c)
		}}},
		{"drops the cause", "does not mention", faulty{cause: func(error) error { return nil }}},
	} {
		t.Run(test.name, func(t *testing.T) {
			comms, err := collective.Local(3)
			if err != nil {
				t.Fatal(err)
			}
			errs := make([]error, len(comms))
			var ranks sync.WaitGroup
			for r, c := range comms {
				defer c.Close()
				b := test.backend
				b.Backend = tensor.Shared(c)
				ranks.Go(func() { errs[r] = backendtest.TestBackend(t.Context(), b) })
			}
			ranks.Wait()
			if err := errors.Join(errs...); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v\nwant a failure that mentions %q", err, test.want)
			}
		})
	}
}
