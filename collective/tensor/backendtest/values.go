package backendtest

import (
	"bytes"
	"encoding/binary"
	"fmt"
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

// show returns an element as a number if it is a float, and otherwise as its bytes.
func show(d tensor.DType, element []byte) string {
	switch d {
	case tensor.Float16:
		return fmt.Sprint(float16.Frombits(native.Uint16(element)).Float32())
	case tensor.BFloat16:
		return fmt.Sprint(simd.BFloat16(native.Uint16(element)).Float32())
	case tensor.Float32:
		return fmt.Sprint(math.Float32frombits(native.Uint32(element)))
	case tensor.Float64:
		return fmt.Sprint(math.Float64frombits(native.Uint64(element)))
	}
	return fmt.Sprintf("[% x]", element)
}

// equal checks that two tensors of one type and length have the same bits, except
// that any NaN equals any other.
func equal(what string, got, want tensor.Tensor) {
	if bytes.Equal(got.Data, want.Data) {
		return
	}
	for i := range want.Len() {
		g, w := show(want.DType, slice(got, i, i+1).Data), show(want.DType, slice(want, i, i+1).Data)
		require(g == w, "%s: element %d of %v is %s, want %s", what, i, want, g, w)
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
