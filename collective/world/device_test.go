package world_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/world"
)

type devices = []world.DeviceBuffer[float32]

// scripted is a device that claims a length, and calls a function to transfer.
type scripted struct {
	n        int
	transfer func() error
}

func (s scripted) Len() int                 { return s.n }
func (s scripted) Download([]float32) error { return s.transfer() }
func (s scripted) Upload([]float32) error   { return s.transfer() }

func TestDevicesRoundTrip(t *testing.T) {
	ctx, w := t.Context(), newWorld(t, 3)
	src, memory := [][]float32{{1, 2}, {}, {3}}, [][]float32{{0, 0}, {}, {0}}
	cards := devices{&card{memory[0]}, &card{memory[1]}, &card{memory[2]}}
	stats, err := world.Upload(ctx, w, cards, src)
	expect(t, "Download", src...)(world.Download(ctx, w, cards))
	expect(t, "Upload", src...)(memory, stats, err)
}

func TestDevicesRunInParallel(t *testing.T) {
	ctx, w := t.Context(), newWorld(t, 4)
	var arrived sync.WaitGroup
	all := everywhere[world.DeviceBuffer[float32]](scripted{1, func() error {
		arrived.Done()
		arrived.Wait()
		return nil
	}}, 4)
	arrived.Add(4)
	bufs, _, err := world.Download(ctx, w, all)
	if err != nil {
		t.Fatal(err)
	}
	arrived.Add(4)
	if _, err := world.Upload(ctx, w, all, bufs); err != nil {
		t.Error(err)
	}
}

func TestBadDevices(t *testing.T) {
	noLeaks(t)
	ctx, w := t.Context(), newWorld(t, 2)
	good, src, unplugged := &card{[]float32{1}}, [][]float32{{1}, {2}}, errors.New("unplugged")
	for _, c := range []struct {
		devices devices
		kind    error
		text    string
	}{
		{devices{good}, collective.ErrInvalid, "devices has 1 entries for 2 ranks"},
		{devices{good, nil}, collective.ErrInvalid, "rank 1: invalid argument: the device is nil"},
		{devices{good, (*card)(nil)}, nil, "rank 1 panicked"},
		{devices{good, scripted{n: -1}}, collective.ErrInvalid, "-1"},
		{devices{good, scripted{1, func() error { return unplugged }}}, unplugged, "rank 1: unplugged"},
		{devices{good, scripted{1, func() error { panic("boom") }}}, nil, "rank 1 panicked: boom"},
	} {
		wantError(t, third(world.Download(ctx, w, c.devices)), c.kind, c.text)
		wantError(t, second(world.Upload(ctx, w, c.devices, src)), c.kind, c.text)
		wantUsable(t, w)
	}
}

func TestBadUploadWritesNothing(t *testing.T) {
	ctx, w := t.Context(), newWorld(t, 2)
	a, b := &card{[]float32{0}}, &card{[]float32{0}}
	wantError(t, second(world.Upload(ctx, w, devices{a, b}, [][]float32{{1}})), collective.ErrInvalid, "src has 1 entries")
	wantError(t, second(world.Upload(ctx, w, devices{a, b}, [][]float32{{1}, {2, 3}})), collective.ErrInvalid, "rank 1 has 2 elements for a device of 1")
	wantError(t, second(world.Upload(ctx, w, devices{a, a}, [][]float32{{1}, {2}})), collective.ErrInvalid, "ranks 0 and 1 have the same device")
	if a.memory[0] != 0 || b.memory[0] != 0 {
		t.Errorf("the devices hold %v and %v", a.memory, b.memory)
	}
}
