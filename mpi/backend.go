package mpi

import (
	"context"
	"errors"
	"math"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/multihost"
	"github.com/huddle/huddle/mpi/internal/libmpi"
)

// A backend is this process's place in one group.
type backend struct {
	endpoint *endpoint
	id       int64
	comm     *libmpi.Comm
	peers    []address // by rank

	// The endpoint's lock guards the rest.
	letters  inbox
	left     map[int]int64 // the ranks that have closed, and the collectives that each finished
	finished int64         // collectives
	busy     bool          // in a collective
	broken   *fault.Fault
	sound    int64 // collectives up to this number can finish although the group is broken
	closed   bool
}

// newBackend returns a backend that can already get letters.
func (e *endpoint) newBackend() *backend {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lastID++
	b := &backend{endpoint: e, id: e.lastID, letters: inbox{}, left: map[int]int64{}, sound: math.MaxInt64}
	e.groups[b.id] = b
	return b
}

func (b *backend) Rank() int { return b.comm.Rank }
func (b *backend) Size() int { return b.comm.Size }

func (b *backend) Abort(cause error) {
	b.endpoint.mu.Lock()
	defer b.endpoint.mu.Unlock()
	if b.unusable() == nil {
		f := fault.Abort(b.Rank(), cause)
		b.breakAll(f, aborted, b.Rank(), f.Kinds[1].Error())
	}
}

func (b *backend) Close() error {
	b.endpoint.mu.Lock()
	defer b.endpoint.mu.Unlock()
	if b.closed {
		return nil
	}
	if b.leave(); b.endpoint.err != nil {
		return b.report(context.Background(), "close", b.endpoint.err)
	}
	return nil
}

// enter starts any call. If it succeeds, the caller must call b.endpoint.calls.Done.
// A collective takes the turn too.
func (b *backend) enter(takeTurn bool) *fault.Fault {
	e := b.endpoint
	e.mu.Lock()
	defer e.mu.Unlock()
	if !b.closed {
		e.poll()
	}
	switch f := b.unusable(); {
	case f != nil:
		return f
	case takeTurn && b.busy:
		return multihost.Busy(b.Rank())
	}
	b.busy = b.busy || takeTurn
	e.calls.Add(1)
	return nil
}

// The remaining methods run under the endpoint's lock.

// unusable returns the fault of any call on a closed or broken backend, or nil.
func (b *backend) unusable() *fault.Fault {
	if b.closed {
		return fault.Closed()
	}
	return b.broken
}

// setBroken notes that a rank that had finished so many collectives has given up.
func (b *backend) setBroken(f *fault.Fault, finished int64) {
	if b.broken == nil {
		b.broken = f
	}
	b.sound = min(b.sound, finished)
	b.retire()
}

// breakAll breaks the group, with own as this rank's fault.
func (b *backend) breakAll(own *fault.Fault, v verb, culprit int, cause string) {
	b.setBroken(own, b.finished)
	b.tellAll(head{verb: v, from: int64(culprit), count: b.finished}, []byte(cause[:min(len(cause), bodyBytes)]))
}

func (b *backend) tellAll(h head, body []byte) {
	for r, to := range b.peers {
		if r != b.Rank() {
			b.endpoint.notify(to, h, body)
		}
	}
}

// giveUp breaks the group because a call that peers depend on has failed with err,
// and returns the call's error.
func (b *backend) giveUp(ctx context.Context, op string, err error) error {
	f, known := errors.AsType[*fault.Fault](err)
	switch {
	case b.closed:
		return multihost.Error(op, fault.Closed())
	case known && f == b.broken:
	case known && errors.Is(f, collective.ErrPeerLost):
		b.breakAll(f, lost, f.Ranks[0], "")
	default:
		f = b.faultOf(ctx, err)
		b.breakAll(f, aborted, b.Rank(), f.Text)
	}
	return multihost.Error(op, multihost.AlsoExpired(ctx, b.broken))
}

// report returns err as the error of a call that breaks nothing.
func (b *backend) report(ctx context.Context, op string, err error) error {
	return multihost.Error(op, b.faultOf(ctx, err))
}

func (b *backend) faultOf(ctx context.Context, err error) *fault.Fault {
	if f, ok := errors.AsType[*fault.Fault](err); ok {
		return f
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return fault.Cancelled(ctx, err, nil, "gave up waiting for other ranks")
	}
	return fault.New(err, []int{b.Rank()}, "mpi: %v", err)
}

// leave closes the backend.
func (b *backend) leave() {
	if b.closed {
		return
	}
	if b.busy {
		b.breakAll(fault.Lost(b.Rank()), lost, b.Rank(), "")
	}
	b.closed, b.letters = true, inbox{}
	b.tellAll(head{verb: closed, from: int64(b.Rank()), count: b.finished}, nil)
	b.retire()
}

// retire forgets a closed backend once its letters no longer matter. MPI may give a
// freed communicator's identity to a new one, so it is freed only when every rank
// has closed it and none has left a collective unfinished.
func (b *backend) retire() {
	if !b.closed || b.broken == nil && len(b.left) < len(b.peers)-1 {
		return
	}
	delete(b.endpoint.groups, b.id)
	if b.broken == nil {
		b.endpoint.note(b.comm.Free())
	}
}
