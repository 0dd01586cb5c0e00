package collective

import (
	"context"
	"fmt"

	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/op"
)

// Alloc returns n zeroed elements that peers can read and write directly, in every Comm
// of the job. A call on them, or on any part of them, does so where that is faster than
// staging, and [Stats] reports its choice. Alloc is not a collective.
//
// Allocate once and reuse: each Alloc makes system calls, and so does a peer's first use.
//
// The garbage collector does not manage the memory: it lasts until [Free], even if
// c is closed. If the machine, the cgroup or a ulimit cannot supply it, Alloc
// returns an error that says so.
func Alloc[T any](c *Comm, n int) ([]T, error) {
	const name = "alloc"
	if c == nil {
		return nil, nilComm(name)
	}
	if err := c.engine().Enter(name); err != nil {
		return nil, err
	}
	defer c.group().Leave()
	e := op.TypeOf[T]()
	bytes, err := e.Bytes(n)
	switch {
	case err != nil:
		return nil, invalid(name, "%v", err)
	case bytes == 0:
		return make([]T, n), nil
	}
	mem, err := c.group().Job.Alloc(bytes)
	if err != nil {
		return nil, &Error{Op: name, Ranks: []int{c.Rank()}, Err: fmt.Errorf("%d %v: %w", n, e, err)}
	}
	return buffer.As[T](mem), nil
}

// AllocShared is a collective that gives every rank of c the same n zeroed elements: a
// window, for data that the ranks need only one copy of. They must agree on T and n. If
// any rank cannot get the memory, the call fails on all, and c still works.
//
// Each rank calls [Free] on its own view. The window lasts until all have done so or
// ended, whoever dies meanwhile, and whatever becomes of c.
//
// Package sync/atomic works on it. What a rank wrote before a collective or a [Send], the
// others see after that collective, or after the [Recv]. Locks from package sync do not
// work between processes.
//
// Two ranks can pass the same memory to one call: a window of any job, a mapping of package
// shm, or any slice if they share a process. If a collective writes there, it fails and changes
// nothing: with [ErrInvalid] on the ranks whose buffers overlap, and [ErrMismatch] on the
// others. The exception is where the buffers hold the same part of the same result. So ranks
// may share the whole of a gather or a scatter with each rank's part in place, a dst of an
// allreduce that is no rank's src, or the buffer of a [Broadcast]. Ranks that each called
// [Join] within one process can do that only in a window or a mapping.
func AllocShared[T any](ctx context.Context, c *Comm, n int) ([]T, error) {
	if c == nil {
		return nil, nilComm("allocshared")
	}
	switch mem, err := c.engine().AllocShared(ctx, op.LabelOf(ctx), op.TypeOf[T](), n); {
	case err != nil:
		return nil, err
	case mem == nil:
		return make([]T, n), nil
	default:
		return buffer.As[T](mem), nil
	}
}

// Free frees buf, a slice exactly as [Alloc] or [AllocShared] returned it to this rank, from
// any Comm of the same job, closed or not. Any other slice gets [ErrInvalid]. So does one that
// has been freed, whatever has been allocated since: with 47-bit addresses, one comes round
// again only after 32 TiB. The program's own loads and stores of freed memory may fault.
//
// Free never waits, and never takes memory from under a call. The memory goes back once the
// calls that had begun, and may be using it, have ended. That includes every [Comm.Start] made
// since buf was allocated, so a Start that never ends keeps the buffers that are older than it.
func Free[T any](c *Comm, buf []T) error {
	switch {
	case c == nil:
		return nilComm("free")
	case len(buffer.Bytes(buf[:cap(buf)])) == 0:
		return nil
	}
	return c.engine().Free(buffer.Bytes(buf))
}
