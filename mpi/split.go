package mpi

import (
	"cmp"
	"context"
	"slices"

	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/multihost"
)

func (b *backend) Split(ctx context.Context, color, key int) (tensor.Backend, error) {
	e := b.endpoint
	if f := b.enter(false); f != nil { // Keeps Finalize waiting for the letters below.
		return nil, multihost.Error(multihost.Split.Op, f)
	}
	defer e.calls.Done()
	child := e.newBackend()
	err := b.collective(ctx, multihost.Split, header{color: int64(color), key: int64(key), group: child.id}, func(k *call) error {
		return k.split(child)
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	if err == nil && b.closed { // Finalize may have missed the child.
		err = multihost.Error(multihost.Split.Op, fault.Closed())
	}
	if err == nil && color >= 0 {
		return child, nil
	}
	if err != nil && !child.closed && child.peers != nil {
		// The peers' Split may have succeeded.
		rank := slices.Index(child.peers, address{process: int64(e.comm.Rank), group: child.id})
		for _, to := range child.peers {
			e.notify(to, head{verb: lost, from: int64(rank)}, nil)
		}
	}
	delete(e.groups, child.id)
	return nil, err
}

// split completes child. MPI's colors and keys are 32 bits wide, so it gives MPI
// ranks in their place.
func (k *call) split(child *backend) error {
	color := k.headers[k.Rank()].color
	var members []int
	for r, h := range k.headers {
		if color >= 0 && h.color == color {
			members = append(members, r)
		}
	}
	slices.SortStableFunc(members, func(a, b int) int { return cmp.Compare(k.headers[a].key, k.headers[b].key) })
	first, peers := -1, []address(nil)
	for _, r := range members {
		first, peers = members[0], append(peers, address{process: k.peers[r].process, group: k.headers[r].group})
	}

	// MPI_Comm_split has no non-blocking form. All ranks are about to call it, but
	// one may yet give up, so it runs where it can be left behind.
	e := k.endpoint
	var done bool
	var failed error
	e.mu.Lock()
	e.splits++
	child.peers = peers
	e.mu.Unlock()
	go func() {
		comm, err := k.comm.Split(first, slices.Index(members, k.Rank()))
		e.mu.Lock()
		defer e.mu.Unlock()
		e.splits--
		child.comm, failed, done = comm, err, true
	}()
	return e.await(k.ctx, nil, func() (bool, error) {
		if done {
			return true, failed
		}
		return k.doomed()
	})
}
