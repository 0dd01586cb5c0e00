package main

import (
	"reflect"
	"strings"
	"testing"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/world"
)

// device makes a GoMLX tensor a world.DeviceBuffer. GoMLX lends the tensor's
// memory only during a callback, so each method copies there and then.
type device struct{ *tensors.Tensor }

func (d device) Len() int { return d.Size() }

func (d device) Download(dst []float32) error {
	return tensors.ConstFlatData(d.Tensor, func(flat []float32) { copy(dst, flat) })
}

func (d device) Upload(src []float32) error {
	return tensors.MutableFlatData(d.Tensor, func(flat []float32) { copy(flat, src) })
}

// The backend squares each rank's matrix, world adds the squares up, and the
// backend goes on from the sum.
func TestTensorsAsDeviceBuffers(t *testing.T) {
	ctx, backend := t.Context(), simplego.GetBackend()
	w, err := world.New(3)
	check(t, err)
	defer w.Close()
	var devices []world.DeviceBuffer[float32]
	for rank := range w.Size() {
		squares, err := graph.ExecOnce(backend, graph.Square, [][]float32{{float32(rank), 1}, {2, 3}})
		check(t, err)
		devices = append(devices, device{squares})
	}

	bufs, _, err := world.Download(ctx, w, devices)
	check(t, err)
	_, err = world.AllReduce(ctx, w, bufs, collective.Sum)
	check(t, err)
	_, err = world.Upload(ctx, w, devices, bufs)
	check(t, err)

	for rank, d := range devices {
		got, err := graph.ExecOnce(backend, graph.Neg, d.(device).Tensor)
		check(t, err)
		if want := [][]float32{{-5, -3}, {-12, -27}}; !reflect.DeepEqual(got.Value(), want) {
			t.Errorf("rank %d has %v, want %v", rank, got.Value(), want)
		}
	}

	devices[2] = device{tensors.FromValue([]int32{1, 2, 3, 4})}
	if _, _, err := world.Download(ctx, w, devices); err == nil || !strings.Contains(err.Error(), "rank 2") {
		t.Errorf("a tensor of the wrong type gave %v", err)
	}
}
