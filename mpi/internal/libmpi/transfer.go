//go:build cgo

package libmpi

/*
#include <stdlib.h>
#include <mpi.h>

// An MPI call keeps using its counts as well as its data, so they are in C memory too.
typedef struct {
	MPI_Request request;
	char *send, *recv;
	int *send_counts, *send_starts, *recv_counts, *recv_starts;
} transfer;

static int broadcast(transfer *t, int n, int root, MPI_Comm c) {
	return MPI_Ibcast(t->recv, n, MPI_BYTE, root, c, &t->request);
}
static int all_gather(transfer *t, int n, MPI_Comm c) {
	return MPI_Iallgather(t->send, n, MPI_BYTE, t->recv, n, MPI_BYTE, c, &t->request);
}
static int all_gather_v(transfer *t, MPI_Comm c) {
	return MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE, t->recv, t->recv_counts, t->recv_starts, MPI_BYTE, c, &t->request);
}
static int all_to_all_v(transfer *t, MPI_Comm c) {
	return MPI_Ialltoallv(t->send, t->send_counts, t->send_starts, MPI_BYTE,
		t->recv, t->recv_counts, t->recv_starts, MPI_BYTE, c, &t->request);
}
static int send_to(transfer *t, int n, int to, int tag, MPI_Comm c) {
	return MPI_Isend(t->send, n, MPI_BYTE, to, tag, c, &t->request);
}
static int recv_from(transfer *t, int n, int from, int tag, MPI_Comm c) {
	return MPI_Irecv(t->recv, n, MPI_BYTE, from, tag, c, &t->request);
}
static int test(transfer *t, int *done) { return MPI_Test(&t->request, done, MPI_STATUS_IGNORE); }
static int wait_for(transfer *t) { return MPI_Wait(&t->request, MPI_STATUS_IGNORE); }
static int cancel(transfer *t) { return MPI_Cancel(&t->request); }
static void *allocate(size_t n) { return malloc(n); } // C.malloc would crash rather than fail
*/
import "C"

import (
	"fmt"
	"unsafe"
)

// The uses of unsafe here only carve up one C allocation, which the collector
// neither moves nor frees.

const (
	// Window is the most that one transfer may send, and the most that it may
	// receive. It keeps every count far below MPI's limit of 2^31.
	Window = 4 << 20
	// AnySource makes RecvFrom match any rank.
	AnySource = int(C.MPI_ANY_SOURCE)
	// MaxTag is the largest tag that every MPI accepts.
	MaxTag = 32767

	// Transfers above this size share blocks of one size, to save page faults.
	smallBytes = 64 << 10
	largeBytes = 2*Window + smallBytes
)

var spare = make(chan unsafe.Pointer, 4)

// A Transfer is one non-blocking call and the C memory that it works on. MPI cannot
// cancel a collective, but since the memory is not the caller's, it can be left to it.
type Transfer struct {
	Send, Recv []byte

	c     *C.transfer
	ranks int
	large bool
}

// NewTransfer returns a transfer with buffers of the given lengths, and room for
// the counts of that many ranks.
func NewTransfer(send, recv, ranks int) (*Transfer, error) {
	round := func(n int) int { return (n + 63) &^ 63 }
	head := round(C.sizeof_transfer + 4*ranks*C.sizeof_int)
	n := head + round(send) + recv
	t := &Transfer{ranks: ranks, large: n > smallBytes && n <= largeBytes}
	var block unsafe.Pointer
	if t.large {
		n = largeBytes
		select {
		case block = <-spare:
		default:
		}
	}
	if block == nil {
		if block = C.allocate(C.size_t(n)); block == nil {
			return nil, fmt.Errorf("no memory for %d bytes of staging", n)
		}
	}
	// Go's write barrier would look at what a pointer field held before.
	clear(unsafe.Slice((*byte)(block), C.sizeof_transfer))
	counts := func(i int) *C.int { return (*C.int)(unsafe.Add(block, C.sizeof_transfer+i*ranks*C.sizeof_int)) }
	t.c = (*C.transfer)(block)
	t.c.send_counts, t.c.send_starts, t.c.recv_counts, t.c.recv_starts = counts(0), counts(1), counts(2), counts(3)
	t.c.send, t.c.recv = (*C.char)(unsafe.Add(block, head)), (*C.char)(unsafe.Add(block, head+round(send)))
	if send == 0 {
		t.c.send = (*C.char)(block) // MPICH refuses two buffers at one address.
	}
	t.Send = unsafe.Slice((*byte)(unsafe.Pointer(t.c.send)), send)
	t.Recv = unsafe.Slice((*byte)(unsafe.Pointer(t.c.recv)), recv)
	return t, nil
}

// Free frees the memory. The call must be over, or never have started.
func (t *Transfer) Free() {
	block, large := unsafe.Pointer(t.c), t.large
	*t = Transfer{}
	if large {
		select {
		case spare <- block:
			return
		default:
		}
	}
	C.free(block)
}

// layOut describes parts that lie end to end.
func (t *Transfer) layOut(counts, starts *C.int, lengths []int) {
	cs, ss, at := unsafe.Slice(counts, t.ranks), unsafe.Slice(starts, t.ranks), 0
	for r, n := range lengths {
		cs[r], ss[r] = C.int(n), C.int(at)
		at += n
	}
}

// Broadcast starts copying the root's Recv to everyone's.
func (t *Transfer) Broadcast(c *Comm, root int) error {
	return check("MPI_Ibcast", C.broadcast(t.c, C.int(len(t.Recv)), C.int(root), c.handle))
}

// AllGather starts filling Recv with every rank's Send.
func (t *Transfer) AllGather(c *Comm) error {
	return check("MPI_Iallgather", C.all_gather(t.c, C.int(len(t.Send)), c.handle))
}

// AllGatherV starts filling in the other ranks' parts of Recv.
func (t *Transfer) AllGatherV(c *Comm, lengths []int) error {
	t.layOut(t.c.recv_counts, t.c.recv_starts, lengths)
	return check("MPI_Iallgatherv", C.all_gather_v(t.c, c.handle))
}

// AllToAllV starts sending each rank its part of Send, and receiving its part of Recv.
func (t *Transfer) AllToAllV(c *Comm, recvLengths, sendLengths []int) error {
	t.layOut(t.c.send_counts, t.c.send_starts, sendLengths)
	t.layOut(t.c.recv_counts, t.c.recv_starts, recvLengths)
	return check("MPI_Ialltoallv", C.all_to_all_v(t.c, c.handle))
}

// SendTo starts sending Send.
func (t *Transfer) SendTo(c *Comm, to, tag int) error {
	return check("MPI_Isend", C.send_to(t.c, C.int(len(t.Send)), C.int(to), C.int(tag), c.handle))
}

// RecvFrom starts receiving into Recv.
func (t *Transfer) RecvFrom(c *Comm, from, tag int) error {
	return check("MPI_Irecv", C.recv_from(t.c, C.int(len(t.Recv)), C.int(from), C.int(tag), c.handle))
}

// Test lets MPI make progress, and reports whether the call is over.
func (t *Transfer) Test() (bool, error) {
	var done C.int
	err := check("MPI_Test", C.test(t.c, &done))
	return err == nil && done != 0, err
}

// Cancel ends a receive that nothing has matched.
func (t *Transfer) Cancel() error {
	if err := check("MPI_Cancel", C.cancel(t.c)); err != nil {
		return err
	}
	return check("MPI_Wait", C.wait_for(t.c))
}
