// Package tier spreads a group over several hosts: the ranks of each host work
// together in shared memory, and any [tensor.Backend], such as MPI, carries what
// must cross the network.
//
// The first rank of every host forms a rail, the second ranks another, and so on. There
// are as many rails as the smallest host has ranks, and each carries its share of the data:
//
//	                within each host      on each rail     within each host again
//	allreduce       reduce-scatter        allreduce        all-gather
//	reduce          reduce-scatter        reduce           gather, on the root's
//	reduce-scatter  reduce-scatter        reduce-scatter   parts go to their owners
//	broadcast       broadcast, on root's  broadcast        all-gather, on the others
//	all-gather      parts go to rails     all-gather       all-gather
//	barrier         barrier               barrier, on one  release
//
// Data moves in chunks of 1 MiB a rail, and 8 MiB at most, so that one chunk is on the
// network while its neighbours are in shared memory. Every collective opens with the
// barrier, which compares the ranks' calls. The other collectives, and messages, go
// straight to the network.
//
// # Results
//
// A reduction leaves the same bits on every rank, and Mean divides once. The 16-bit floats
// round once, so their sums and products cross the network as float32. But a host's ranks
// are added up first, so the order of addition, and with it the last bits of a
// floating-point sum, depends on which ranks share a host.
//
// # Failure
//
// An Abort, or a collective's expired context or error in either tier, breaks the backend
// on every host. If a message's context expires and that breaks the network, the backend
// breaks when a peer's message or a collective next goes straight to the network.
//
// Errors give ranks in the network's numbering. A deadline names the absent ranks if they
// are on the same host, and otherwise the ranks of the hosts that may be late.
//
// # What it needs of the network
//
// The package leans on these rules of [tensor.Backend]:
//
//   - Groups from Split are independent. They make the rails, and one more group that only
//     spreads failures.
//   - Different labels are a mismatch even on a barrier, and Call.Invalid fails a call
//     everywhere. That compares calls across hosts.
//   - Abort wakes every rank, a pending Recv included. That releases the other hosts.
//   - A message can be received from any rank. Just before that abort, one tells every rank
//     what failed and whose fault it was. Those sends get up to a second.
//   - A Recv from a rank that has gone gets [collective.ErrPeerLost]. That shows a death
//     while the ranks of a host meet.
//   - A reduction leaves the same bits on every rank.
//
// A network that knows who is at fault should return a [*collective.Error] with Ranks set.
package tier

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/machine/region"
	"github.com/huddle/huddle/internal/multihost"
)

// New is a collective on net that returns a backend with the same ranks, in the same
// numbering, that uses shared memory within each host. Hosts may have any numbers
// of ranks, in any order.
//
// Ranks share a host if they pass the same string and prove able to meet, which
// takes one kernel, one network namespace and one user. So pass "" unless the aim is
// to keep some ranks apart, as when simulating several hosts on one machine. Where
// there are no process ranks (see [collective.Join]), each rank is a host.
//
// HUDDLE_TIMEOUT bounds the waits within a host, as in [collective.ConfigFromEnv].
// Those on the network have net's own timeout.
//
// The backend takes net over: use net no more, and closing the backend closes it.
// If New fails, it aborts and closes net.
func New(ctx context.Context, net tensor.Backend, host string) (tensor.Backend, error) {
	if net == nil {
		return nil, fmt.Errorf("tier: %w: the network backend is nil", collective.ErrInvalid)
	}
	b := &backend{name: host, rank: net.Rank(), size: net.Size(), op: "join", noticed: make(chan struct{})}
	b.life, b.end = context.WithCancel(context.Background())
	b.changed.L = &b.mu
	b.net = b.attach(net, nil)
	if err := b.connect(ctx); err != nil {
		_ = b.Close() // err is what matters.
		return nil, err
	}
	b.finishCall()
	return b, nil
}

// A link is a backend on some of the ranks.
type link struct {
	tensor.Backend
	members []int // its ranks, in the global numbering; nil for all of them
}

type backend struct {
	name       string // of the host, as given to New
	rank, size int
	hosts

	net   *link
	local *link // this host
	rail  *link // one rank of each host; nil on a rank that has no rail

	scratch [2]scratch

	noticed chan struct{} // closed once a peer's notice has come
	notice  *fault.Fault  // set before that

	life context.Context // ends when the backend is broken or closed
	end  context.CancelFunc

	mu       sync.Mutex
	changed  sync.Cond // finished, broken or closed
	links    []*link
	alarm    *link  // not among the links, because it must outlast their abort
	op       string // the collective in progress, if any
	finished int    // collectives, New included
	broken   *fault.Fault
	closed   bool
}

func (b *backend) Rank() int { return b.rank }
func (b *backend) Size() int { return b.size }

func (b *backend) Do(ctx context.Context, c tensor.Call) error {
	defer region.HoldAll().Release()
	return b.call(ctx, multihost.Of(c, b.rank, b.size), func() error {
		switch {
		case c.Kind == tensor.Barrier: // The opening was one.
			return nil
		case len(b.members) == 1:
			return b.try(ctx, b.local, c)
		case len(b.members) == b.size:
		case c.Kind == tensor.AllReduce, c.Kind == tensor.Reduce:
			return b.reduce(ctx, c)
		case c.Kind == tensor.Broadcast:
			return b.broadcast(ctx, c)
		case c.Kind == tensor.AllGather:
			return b.allGather(ctx, c)
		case c.Kind == tensor.ReduceScatter:
			return b.reduceScatter(ctx, c)
		}
		return b.try(ctx, b.net, c)
	})
}

func (b *backend) Split(ctx context.Context, color, key int) (child tensor.Backend, err error) {
	err = b.call(ctx, multihost.Split, func() error {
		net, err := b.net.Split(ctx, color, key)
		if err != nil {
			return b.fail(ctx, b.net, err)
		}
		if net == nil {
			return nil
		}
		// The new group's links do not hear of this one's end.
		making, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(b.life, func() { cancel(b.firstFault()) })()
		if child, err = New(making, net, b.name); err != nil {
			return b.failSplit(ctx, err)
		}
		return nil
	})
	return child, err
}

func (b *backend) Send(ctx context.Context, src tensor.Tensor, to, tag int) error {
	return b.message(ctx, "send", func() error { return b.net.Send(ctx, src, to, tag) })
}

func (b *backend) Recv(ctx context.Context, dst tensor.Tensor, from, tag int) (status tensor.Status, err error) {
	err = b.message(ctx, "recv", func() (err error) {
		status, err = b.net.Recv(ctx, dst, from, tag)
		return err
	})
	return status, err
}

func (b *backend) message(ctx context.Context, op string, f func() error) error {
	if b.life.Err() == nil {
		err := f()
		if !errors.Is(err, collective.ErrAborted) {
			return err
		}
		b.breakFor(ctx, b.net, err)
	}
	return multihost.Error(op, b.firstFault())
}

func (b *backend) Abort(cause error) {
	f := fault.Abort(b.rank, cause)
	b.breakWith(f, fault.New(collective.ErrAborted, f.Ranks, "%s", f.Text))
}

func (b *backend) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	var errs []error
	for _, l := range b.links {
		errs = append(errs, l.Close())
	}
	if b.alarm != nil {
		errs = append(errs, b.alarm.Close())
	}
	b.closed, b.links, b.alarm = true, nil, nil
	b.end()
	b.changed.Broadcast()
	return errors.Join(errs...)
}
