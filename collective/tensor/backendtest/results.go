package backendtest

import (
	"bytes"
	"math"
	"math/rand/v2"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/machine/kernel"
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
func (s *suite) reduces(kind tensor.Kind, d tensor.DType, op tensor.Op, value func(rank, i int) float64) {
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
	s.do(s.b, c)
	equal(c.String(), c.Dst, want)
}

// operators checks every operator on every type that takes it.
func (s *suite) operators() {
	for d := tensor.Int8; d <= tensor.Complex128; d++ {
		for _, fold := range folds {
			if kernel.Check(kernel.Type(d), kernel.Op(fold.op)) != nil {
				continue
			}
			value := func(rank, i int) float64 { return s.operand(d, fold.op, rank, i) }
			s.reduces(tensor.AllReduce, d, fold.op, value)
			if d >= tensor.Bool { // specialValues makes these two calls on the other types.
				s.reduces(tensor.Reduce, d, fold.op, value)
				s.reduces(tensor.ReduceScatter, d, fold.op, value)
			}
		}
	}
}

// operand returns a value whose reductions are exact in any order.
func (s *suite) operand(d tensor.DType, op tensor.Op, rank, i int) float64 {
	if d == tensor.Bool {
		return float64(i >> (rank % 6) & 1)
	}
	v := float64((5*rank+i)%11 + 1)
	if op == collective.Product && (rank+i)%s.size > 1 {
		v = 1 // Two factors at most, so that no product overflows.
	}
	if unsigned := tensor.Uint8 <= d && d <= tensor.Uint64; !unsigned && (rank+i)%3 == 0 {
		v = -v
	}
	return v
}

// specialValues checks what a careless reduction gets wrong. At each index, one
// rank has one value and the rest have another.
func (s *suite) specialValues() {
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
		value := func(rank, i int) float64 {
			if i%s.size == rank {
				return c.one
			}
			return c.rest
		}
		for kind := tensor.AllReduce; kind <= tensor.ReduceScatter; kind++ {
			within(c.rule, func() { s.reduces(kind, c.d, c.op, value) })
		}
	}
}

// sameBits checks that ranks agree on sums that depend on the order of addition.
func (s *suite) sameBits() {
	random := rand.New(rand.NewPCG(1, uint64(s.rank)))
	for _, n := range []int{odd, 20011} {
		t := vector(tensor.Float32, n, func(int) float64 { return math.Ldexp(random.NormFloat64(), random.IntN(20)) })
		s.do(s.b, sum(t))
		first := clone(t)
		s.do(s.b, tensor.Call{Kind: tensor.Broadcast, Dst: first})
		require(bytes.Equal(t.Data, first.Data), "the sum of %v has other bits here than on rank 0", t)
	}
}
