package backendtest

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/simd"
)

var native = binary.NativeEndian

// vector returns n elements whose values f gives. Integers wrap, and the imaginary part of
// a complex number is twice the real.
func vector(d tensor.DType, n int, f func(i int) float64) tensor.Tensor {
	data := make([]byte, 0, n*d.Size())
	for i := range n {
		switch v := f(i); {
		case d == tensor.Float16:
			data = native.AppendUint16(data, float16.Fromfloat32(float32(v)).Bits())
		case d == tensor.BFloat16:
			data = native.AppendUint16(data, uint16(simd.NewBFloat16(float32(v))))
		case d == tensor.Float32:
			data = native.AppendUint32(data, math.Float32bits(float32(v)))
		case d == tensor.Float64:
			data = native.AppendUint64(data, math.Float64bits(v))
		case d == tensor.Complex64:
			data = native.AppendUint32(native.AppendUint32(data, math.Float32bits(float32(v))), math.Float32bits(float32(2*v)))
		case d == tensor.Complex128:
			data = native.AppendUint64(native.AppendUint64(data, math.Float64bits(v)), math.Float64bits(2*v))
		case d == tensor.Bool:
			data = append(data, byte(min(v, 1)))
		case d.Size() == 1:
			data = append(data, byte(int64(v)))
		case d.Size() == 2:
			data = native.AppendUint16(data, uint16(int64(v)))
		case d.Size() == 4:
			data = native.AppendUint32(data, uint32(int64(v)))
		default:
			data = native.AppendUint64(data, uint64(int64(v)))
		}
	}
	return tensor.Tensor{DType: d, Shape: []int{n}, Data: data}
}

func filled(d tensor.DType, n int, v float64) tensor.Tensor {
	one := vector(d, 1, func(int) float64 { return v })
	return tensor.Tensor{DType: d, Shape: []int{n}, Data: bytes.Repeat(one.Data, n)}
}

// at returns element i of t. Integers are read as unsigned, and a complex number gives
// its real part.
func at(t tensor.Tensor, i int) float64 {
	switch b := t.Data[i*t.DType.Size():]; {
	case t.DType == tensor.Float16:
		return float64(float16.Frombits(native.Uint16(b)).Float32())
	case t.DType == tensor.BFloat16:
		return float64(simd.BFloat16(native.Uint16(b)).Float32())
	case t.DType == tensor.Float32 || t.DType == tensor.Complex64:
		return float64(math.Float32frombits(native.Uint32(b)))
	case t.DType == tensor.Float64 || t.DType == tensor.Complex128:
		return math.Float64frombits(native.Uint64(b))
	case t.DType.Size() == 1:
		return float64(b[0])
	case t.DType.Size() == 2:
		return float64(native.Uint16(b))
	case t.DType.Size() == 4:
		return float64(native.Uint32(b))
	default:
		return float64(native.Uint64(b))
	}
}

// equal checks that two tensors of one type and length have the same bits, except
// that any NaN equals any other.
func equal(what string, got, want tensor.Tensor) {
	if bytes.Equal(got.Data, want.Data) {
		return
	}
	for i := range want.Len() {
		g, w := at(got, i), at(want, i)
		same := bytes.Equal(slice(got, i, i+1).Data, slice(want, i, i+1).Data) || math.IsNaN(g) && math.IsNaN(w)
		require(same, "%s: element %d of %v is %v, want %v", what, i, want, g, w)
	}
}

func slice(t tensor.Tensor, lo, hi int) tensor.Tensor {
	return tensor.Tensor{DType: t.DType, Data: t.Data[lo*t.DType.Size() : hi*t.DType.Size()]}
}

func clone(t tensor.Tensor) tensor.Tensor {
	t.Data = bytes.Clone(t.Data)
	return t
}

func reshape(t tensor.Tensor, shape ...int) tensor.Tensor {
	t.Shape = shape
	return t
}

// sum returns the call that adds up t in place.
func sum(t tensor.Tensor) tensor.Call {
	return tensor.Call{Kind: tensor.AllReduce, Dst: t, Src: t, Op: collective.Sum}
}
