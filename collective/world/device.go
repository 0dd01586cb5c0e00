package world

import (
	"context"
	"reflect"

	"github.com/huddle/huddle/internal/core/fault"
)

// A DeviceBuffer is one rank's memory that is not a Go slice, such as a
// framework's tensor. It takes part in collectives by way of the host: [Download],
// then any operations, then [Upload].
//
// Different ranks' methods are called at the same time, on goroutines of their
// own, and a call waits for them even if its context ends. The slice that they are given
// has Len elements, and is no copy: it is the one that Download returns, or Upload was passed.
type DeviceBuffer[T any] interface {
	// Len returns the number of elements.
	Len() int
	// Download copies the elements to dst.
	Download(dst []T) error
	// Upload replaces the elements with those of src.
	Upload(src []T) error
}

// Download returns a copy of each rank's device. Their lengths may differ. If a
// device fails, the error names its rank and wraps the device's own.
func Download[T any](ctx context.Context, w *World, devices []DeviceBuffer[T]) (dst [][]T, stats Stats, err error) {
	lens, err := measure(ctx, w, devices)
	if err == nil {
		dst, err = allocate[T](w.size, func(rank int) int { return lens[rank] })
	}
	if err == nil {
		stats, err = transfer(ctx, devices, dst, DeviceBuffer[T].Download)
	}
	if err != nil {
		return nil, Stats{}, failure("download", err)
	}
	return dst, stats, nil
}

// Upload copies each rank's buffer to its device, which has the same length and is
// no other rank's. If a device fails, as in [Download], the others are still written.
func Upload[T any](ctx context.Context, w *World, devices []DeviceBuffer[T], src [][]T) (stats Stats, err error) {
	if err = checkUpload(ctx, w, devices, src); err == nil {
		stats, err = transfer(ctx, devices, src, DeviceBuffer[T].Upload)
	}
	if err != nil {
		return Stats{}, failure("upload", err)
	}
	return stats, nil
}

func checkUpload[T any](ctx context.Context, w *World, devices []DeviceBuffer[T], src [][]T) error {
	if err := w.checkEntries("src", len(src)); err != nil {
		return err
	}
	lens, err := measure(ctx, w, devices)
	if err != nil {
		return err
	}
	owners := map[DeviceBuffer[T]]int{}
	for r, d := range devices {
		if lens[r] != len(src[r]) {
			return invalid("rank %d has %d elements for a device of %d", r, len(src[r]), lens[r])
		}
		// Only a pointer has an identity; other types may not even be comparable.
		if lens[r] > 0 && reflect.TypeOf(d).Kind() == reflect.Pointer {
			if owner, shared := owners[d]; shared {
				return invalid("ranks %d and %d have the same device; give each rank its own", owner, r)
			}
			owners[d] = r
		}
	}
	return nil
}

// measure checks that every rank has a device, and returns their lengths.
func measure[T any](ctx context.Context, w *World, devices []DeviceBuffer[T]) ([]int, error) {
	if err := w.checkEntries("devices", len(devices)); err != nil {
		return nil, err
	}
	lens := make([]int, w.size)
	return lens, onDevices(ctx, w.size, func(r int) error {
		if devices[r] == nil {
			return invalid("the device is nil")
		}
		lens[r] = devices[r].Len()
		return nil
	})
}

// transfer calls method on each rank's device and buffer.
func transfer[T any](ctx context.Context, devices []DeviceBuffer[T], bufs [][]T, method func(DeviceBuffer[T], []T) error) (Stats, error) {
	err := onDevices(ctx, len(devices), func(r int) error { return method(devices[r], bufs[r]) })
	return Stats{Path: "device", Bytes: bytesIn(bufs...)}, err
}

// onDevices calls rank for every rank at once. It needs no Comm, so it waits for
// no turn, and one rank's failure does not concern the others.
func onDevices(ctx context.Context, size int, rank func(r int) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return parallel(size, func(r int) error {
		if err := rank(r); err != nil {
			return fault.New(err, []int{r}, "rank %d: %v", r, err)
		}
		return nil
	}, func(int, error) {})
}
