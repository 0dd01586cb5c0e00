package tensor_test

import (
	"errors"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
)

func TestOfAndAs(t *testing.T) {
	data := []float32{1, 2, 3, 4, 5, 6}
	m := tensor.Of(data, 2, 3)
	view, err := tensor.As[float32](m)
	if err != nil || len(view) != 6 || &view[0] != &data[0] || m.Len() != 6 || m.String() != "float32[2 3]" {
		t.Errorf("%v gave %v, %v", m, view, err)
	}
	if got := tensor.Of([]collective.BFloat16(nil)).String(); got != "bfloat16[0]" {
		t.Errorf("an empty tensor is %s", got)
	}
	for want, bad := range map[string]tensor.Tensor{
		"holds int32":        tensor.Of([]int32{1}),
		"shape [4 2]":        tensor.Of(data, 4, 2),
		"shape [-2 -3]":      tensor.Of(data, -2, -3),
		"fit 0 elements":     tensor.Of(data[:0], math.MaxInt/2+1, 4),
		"not a whole number": {DType: tensor.Float32, Data: m.Data[:5]},
		"not aligned":        {DType: tensor.Float32, Data: m.Data[1:5]},
		"DType 99":           {DType: 99},
		"missing":            {},
	} {
		if _, err := tensor.As[float32](bad); !errors.Is(err, collective.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want ErrInvalid with %q", err, want)
		}
	}
}

// TestAnyCall checks that no call panics, and that the core takes exactly those
// that pass Check.
func TestAnyCall(t *testing.T) {
	comms, err := collective.Local(1)
	if err != nil {
		t.Fatal(err)
	}
	b := tensor.Shared(comms[0])
	defer b.Close()
	small := rapid.SampledFrom([]int{2, 2, 2, 2, 0, 1, 4, -1, math.MaxInt})
	counts := rapid.OneOf(rapid.Just[[]int](nil), rapid.Just[[]int](nil), rapid.SliceOfN(small, 0, 2))
	memory := make([]byte, 64)
	tensors := rapid.Custom(func(t *rapid.T) tensor.Tensor {
		return tensor.Tensor{
			DType: rapid.SampledFrom([]tensor.DType{tensor.Float32, tensor.Float32, tensor.Int32, 0, 99}).Draw(t, "type"),
			Shape: counts.Draw(t, "shape"),
			Data:  memory[rapid.SampledFrom([]int{0, 32, 1, 4}).Draw(t, "start"):][:rapid.SampledFrom([]int{8, 8, 0, 3, 16}).Draw(t, "bytes")],
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			c := tensor.Call{
				Kind: tensor.Kind(rapid.IntRange(0, 12).Draw(t, "kind")), Op: tensor.Op(rapid.IntRange(0, 9).Draw(t, "op")),
				Dst: tensors.Draw(t, "dst"), Src: tensors.Draw(t, "src"), Root: rapid.IntRange(-1, 1).Draw(t, "root"),
				RecvCounts: counts.Draw(t, "recv"), SendCounts: counts.Draw(t, "send"),
			}
			what, verdict := c.String(), c.Check(0, 1)
			if err := b.Do(t.Context(), c); (err == nil) != (verdict == nil) || err != nil && !errors.Is(err, collective.ErrInvalid) {
				t.Fatalf("%s: Check says %v, and Do says %v", what, verdict, err)
			}
		}
	})
}
