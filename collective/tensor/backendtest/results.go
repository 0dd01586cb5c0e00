package backendtest

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
)

// odd is a length that ends past a whole number of vectors.
const odd = 67

var folds = []struct {
	op tensor.Op
	f  func(x, y float64) float64
}{
	{collective.Sum, func(x, y float64) float64 { return x + y }},
	{collective.Mean, func(x, y float64) float64 { return x + y }},
	{collective.Product, func(x, y float64) float64 { return x * y }},
	{collective.Min, func(x, y float64) float64 { return min(x, y) }},
	{collective.Max, func(x, y float64) float64 { return max(x, y) }},
	{collective.And, func(x, y float64) float64 { return float64(int64(x) & int64(y)) }},
	{collective.Or, func(x, y float64) float64 { return float64(int64(x) | int64(y)) }},
	{collective.Xor, func(x, y float64) float64 { return float64(int64(x) ^ int64(y)) }},
}

// reduces checks a reduction of the values that value gives for each rank, against
// one done in float64 and rounded at the end.
func (s *suite) reduces(kind tensor.Kind, d tensor.DType, op tensor.Op, value func(rank, i int) float64) error {
	want := vector(d, odd, func(i int) float64 {
		acc := value(0, i)
		for _, fold := range folds {
			for r := 1; r < s.size && fold.op == op; r++ {
				acc = fold.f(acc, value(r, i))
			}
		}
		if op == collective.Mean {
			acc /= float64(s.size)
		}
		return acc
	})
	c := tensor.Call{Kind: kind, Op: op, Root: s.size - 1}
	if kind == tensor.ReduceScatter {
		lo, hi := collective.Shard(odd, s.rank, s.size)
		want = slice(want, lo, hi)
	} else if kind == tensor.Reduce && s.rank != c.Root {
		want = slice(want, 0, 0)
	}
	c.Dst, c.Src = filled(d, want.Len(), stale), vector(d, odd, func(i int) float64 { return value(s.rank, i) })
	if err := s.b.Do(s.ctx, c); err != nil {
		return fmt.Errorf("%v: %w", c, err)
	}
	return equal(c.String(), c.Dst, want)
}

// operators checks every operator on every type that it takes.
func (s *suite) operators() error {
	for _, d := range dtypes {
		for _, fold := range folds {
			bitwise := fold.op == collective.And || fold.op == collective.Or || fold.op == collective.Xor
			if isFloat(d) && bitwise || !isFloat(d) && fold.op == collective.Mean {
				continue
			}
			signed := isFloat(d) || d == tensor.Int8 || d == tensor.Int16 || d == tensor.Int32 || d == tensor.Int64
			err := s.reduces(tensor.AllReduce, d, fold.op, func(rank, i int) float64 {
				v := float64((5*rank+i)%11 + 1)
				if fold.op == collective.Product && (rank+i)%s.size > 1 {
					v = 1 // Two factors at most, so that no product overflows.
				}
				if signed && (rank+i)%3 == 0 {
					v = -v
				}
				return v
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// specialValues checks what a careless reduction gets wrong. At each index, one
// rank has one value and the rest have another.
func (s *suite) specialValues() error {
	nan, minusZero := math.NaN(), math.Copysign(0, -1)
	for _, c := range []struct {
		rule      string
		d         tensor.DType
		op        tensor.Op
		one, rest float64
	}{
		{"16-bit floats round once", tensor.BFloat16, collective.Sum, 256, 1},
		{"16-bit floats round once", tensor.Float16, collective.Sum, 2048, 1},
		{"16-bit floats round once", tensor.BFloat16, collective.Mean, 256, 1},
		{"a mean does not overflow", tensor.Float16, collective.Mean, 60000, 60000},
		{"a mean keeps subnormals", tensor.Float16, collective.Mean, 0x1p-24, 0x1p-24},
		{"a mean divides once", tensor.Float32, collective.Mean, 1 << 20, 7},
		{"integers wrap", tensor.Uint8, collective.Sum, 200, 100},
		{"integers wrap", tensor.Int16, collective.Sum, 16384, 16384},
		{"unsigned integers compare as such", tensor.Uint32, collective.Max, 1 << 31, 1},
		{"NaN wins", tensor.Float32, collective.Min, nan, 1},
		{"NaN wins", tensor.Float64, collective.Max, nan, 1},
		{"NaN wins", tensor.BFloat16, collective.Max, nan, 1},
		{"-0 is below +0", tensor.Float32, collective.Min, minusZero, 0},
		{"-0 is below +0", tensor.Float16, collective.Max, 0, minusZero},
	} {
		for _, kind := range []tensor.Kind{tensor.AllReduce, tensor.Reduce, tensor.ReduceScatter} {
			err := s.reduces(kind, c.d, c.op, func(rank, i int) float64 {
				if i%s.size == rank {
					return c.one
				}
				return c.rest
			})
			if err != nil {
				return fmt.Errorf("%s: %w", c.rule, err)
			}
		}
	}
	return nil
}

// sameBits checks that ranks agree on sums that depend on the order of addition.
func (s *suite) sameBits() error {
	random := rand.New(rand.NewPCG(1, uint64(s.rank)))
	for _, n := range []int{odd, 20011} {
		t := vector(tensor.Float32, n, func(int) float64 { return math.Ldexp(random.NormFloat64(), random.IntN(20)) })
		if err := s.b.Do(s.ctx, sum(t)); err != nil {
			return err
		}
		first := clone(t)
		if err := s.b.Do(s.ctx, tensor.Call{Kind: tensor.Broadcast, Dst: first}); err != nil {
			return err
		}
		if !bytes.Equal(t.Data, first.Data) {
			return fmt.Errorf("the sum of %v has other bits here than on rank 0", t)
		}
	}
	return nil
}
