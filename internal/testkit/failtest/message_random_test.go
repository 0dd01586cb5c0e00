//go:build linux && (amd64 || arm64)

package failtest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
)

// Both ends of several streams give up at random moments. That may break the Comm, but until
// then each stream's receives must get, in order, just the messages whose sends succeeded.
func TestMessagesWithRandomDeadlines(t *testing.T) {
	t.Parallel()
	for seed := range uint64(setting(t, "HUDDLE_TEST_FAULTS", repeats(40, 6))) {
		comms := []maker{local, joined}[seed%2](t, 2)
		const streams = 3
		ctx, sent, got := bounded(t), make([][]int32, streams), make([][]int32, streams)
		must(t, together(2*streams, func(i int) error {
			tag := i / 2
			s := stream{ctx, comms[(i+tag)%2], tag, rand.New(rand.NewPCG(seed, uint64(i)))}
			if i%2 == 0 {
				return s.send(&sent[tag])
			}
			return s.receive(&got[tag], seed%4 > 1)
		}))
		whole := barrier(ctx, comms) == nil
		for tag := range streams {
			// A send may also have failed, with the Comm, after its receive had it all.
			if n := min(len(sent[tag]), len(got[tag])); !slices.Equal(sent[tag][:n], got[tag][:n]) || whole && len(sent[tag]) != len(got[tag]) {
				t.Fatalf("seed %d, tag %d: sent %v, got %v", seed, tag, sent[tag], got[tag])
			}
		}
		closeAll(comms)
	}
}

// A stream is one end of the messages with one tag. An empty message ends it.
type stream struct {
	ctx context.Context
	c   *collective.Comm
	tag int
	rng *rand.Rand
}

const streamRoom = 80000

// try makes a call, now and then with very little time. It reports whether the call
// succeeded, and whether the Comm still works.
func (s stream) try(start func(context.Context) *collective.Work) func() (ok, whole bool) {
	ctx, cancel := context.WithCancel(s.ctx)
	if s.rng.IntN(4) == 0 {
		time.AfterFunc(time.Duration(s.rng.IntN(50))*time.Microsecond, cancel)
	}
	w := start(ctx)
	return func() (bool, bool) {
		defer cancel()
		err := w.Wait()
		_, _, broken := collective.TryProbe[int32](s.c, s.c.Rank(), 0)
		return err == nil, broken == nil && s.ctx.Err() == nil
	}
}

func (s stream) send(sent *[]int32) error {
	for id, whole := int32(1), true; id < 60 && whole; id++ {
		var ok bool
		src := slices.Repeat([]int32{id}, []int{1, 1, 1500, streamRoom}[s.rng.IntN(4)])
		if ok, whole = s.try(func(ctx context.Context) *collective.Work {
			return collective.StartSend(ctx, s.c, src, 1-s.c.Rank(), s.tag)
		})(); ok {
			*sent = append(*sent, id)
		}
		clear(src)
	}
	for range 2 { // One for each started receive. The short messages leave credit for them.
		_ = collective.Send[int32](s.ctx, s.c, nil, 1-s.c.Rank(), s.tag) // The Comm may be broken.
	}
	return s.ctx.Err()
}

// receive keeps two receives started.
func (s stream) receive(got *[]int32, alloc bool) (err error) {
	room := make([]int32, 2*streamRoom)
	if alloc {
		if room, err = collective.Alloc[int32](s.c, len(room)); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, collective.Free(s.c, room)) }()
	}
	var statuses [2]collective.Status
	var waits [2]func() (bool, bool)
	for i, more, sound := 0, true, true; more || waits[0] != nil || waits[1] != nil; i = 1 - i {
		dst := room[i*streamRoom:][:streamRoom]
		if waits[i] != nil {
			ok, whole := waits[i]()
			if message := dst[:statuses[i].Count]; ok && sound && len(message) > 0 {
				if *got = append(*got, message[0]); slices.Min(message) != slices.Max(message) {
					err = fmt.Errorf("message %d is mixed with another", message[0])
				}
			}
			waits[i], sound, more = nil, sound && (ok || whole), more && whole && (!ok || statuses[i].Count > 0)
		}
		if more {
			waits[i] = s.try(func(ctx context.Context) *collective.Work {
				return collective.StartRecv(ctx, s.c, dst, []int{1 - s.c.Rank(), collective.AnySource}[s.rng.IntN(2)], s.tag, &statuses[i])
			})
		}
	}
	return errors.Join(err, s.ctx.Err())
}
