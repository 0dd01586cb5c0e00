package mpi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/stopwatch"
	"github.com/huddle/huddle/mpi/internal/libmpi"
)

// MPI has no way to say that a rank has aborted or closed a group, checks no
// message's type, and may allow tags only up to 32767. So those things travel as
// small MPI messages, called letters, on one private communicator. MPI keeps the
// letters between two ranks in order: whoever reads that a rank has closed has
// read all that it said before.

type verb int64

const (
	message verb = iota // announces a Send, and holds its data if that is small
	taken               // the data of a large Send has arrived
	aborted             // the group is broken; the body says why
	lost                // the same, because the culprit closed it too soon
	closed              // the sender has left the group
)

const (
	letterTag   = 0 // other tags carry the data of large Sends
	letterBytes = 4 << 10
	headBytes   = 8 * 8
	bodyBytes   = letterBytes - headBytes
)

type head struct {
	verb    verb
	group   int64 // the addressee's id for it
	from    int64 // rank in the group; for aborted and lost, the culprit's
	tag     int64 // the caller's
	dtype   int64
	count   int64 // of a message, elements; otherwise the collectives that the sender has finished
	dataTag int64 // under which a large Send's data travels
	body    int64 // bytes
}

type letter struct {
	head
	data []byte
}

// An address is where a member of a group gets its letters.
type address struct{ process, group int64 }

// An endpoint is this process's end of the letters. It also keeps the transfers that
// nobody waits for until MPI is done with them.
type endpoint struct {
	comm  *libmpi.Comm
	calls sync.WaitGroup // of backend methods
	// timeout is the longest wait without progress, if the context has no deadline.
	// It is negative for none.
	timeout time.Duration

	mu       sync.Mutex // also guards every backend's state
	inbox    *libmpi.Transfer
	groups   map[int64]*backend
	lastID   int64
	orphans  []*libmpi.Transfer
	sent     []int64 // letters, by process
	received int64
	dataTags map[int64]bool // in use, and whether the data has been taken
	lastTag  int64
	splits   int   // threads inside MPI_Comm_split
	err      error // an MPI call of the endpoint's own has failed
}

func openEndpoint() (*endpoint, error) {
	comm, err := libmpi.DupWorld()
	if err != nil {
		return nil, err
	}
	inbox, err := libmpi.NewTransfer(0, letterBytes, 0)
	if err != nil {
		return nil, err
	}
	e := &endpoint{comm: comm, inbox: inbox, groups: map[int64]*backend{}, sent: make([]int64, comm.Size), dataTags: map[int64]bool{}}
	return e, inbox.RecvFrom(comm, libmpi.AnySource, letterTag)
}

// post starts sending a letter. The caller holds e.mu.
func (e *endpoint) post(to address, h head, body []byte) (*libmpi.Transfer, error) {
	h.group, h.body = to.group, int64(len(body))
	t, err := libmpi.NewTransfer(headBytes+len(body), 0, 0)
	if err != nil {
		return nil, err
	}
	buffer.As[head](t.Send)[0] = h
	copy(t.Send[headBytes:], body)
	if err := t.SendTo(e.comm, int(to.process), letterTag); err != nil {
		return nil, err
	}
	e.sent[to.process]++
	return t, nil
}

// notify is post for a letter that nobody waits for.
func (e *endpoint) notify(to address, h head, body []byte) {
	t, err := e.post(to, h, body)
	if e.note(err) {
		e.orphans = append(e.orphans, t)
	}
}

// note keeps the first error, which every later call reports, and says whether err is nil.
func (e *endpoint) note(err error) bool {
	if e.err == nil {
		e.err = err
	}
	return err == nil
}

// poll delivers the letters that have come, and frees what MPI has finished with.
// The caller holds e.mu.
func (e *endpoint) poll() {
	e.orphans = slices.DeleteFunc(e.orphans, func(t *libmpi.Transfer) bool {
		done, err := t.Test()
		if done {
			t.Free()
		}
		return !e.note(err) || done
	})
	for e.err == nil {
		done, err := e.inbox.Test()
		if !e.note(err) || !done {
			return
		}
		e.received++
		h := buffer.As[head](e.inbox.Recv)[0]
		if b := e.groups[h.group]; b != nil {
			b.deliver(letter{h, slices.Clone(e.inbox.Recv[headBytes:][:h.body])})
		}
		e.note(e.inbox.RecvFrom(e.comm, libmpi.AnySource, letterTag))
	}
}

// reserveTag returns a tag that no unfinished Send of this process uses. The
// caller holds e.mu.
func (e *endpoint) reserveTag() (int64, error) {
	for range libmpi.MaxTag {
		e.lastTag = e.lastTag%libmpi.MaxTag + 1
		if _, used := e.dataTags[e.lastTag]; !used {
			e.dataTags[e.lastTag] = false
			return e.lastTag, nil
		}
	}
	return 0, fmt.Errorf("%d large sends are already unfinished", libmpi.MaxTag)
}

// close closes every backend, and waits until all processes have done the same and
// all letters have been read, as MPI_Finalize requires.
func (e *endpoint) close(ctx context.Context) error {
	e.mu.Lock()
	for _, b := range e.groups {
		if b.comm != nil { // Otherwise it is still being made, by a Split that now fails.
			b.leave()
		}
	}
	e.mu.Unlock()
	e.calls.Wait()

	due, err := e.lettersDue(ctx)
	if err != nil {
		return err
	}
	var watch stopwatch.Stopwatch
	watch.Restart()
	err = e.await(ctx, nil, func() (bool, error) {
		if e.splits > 0 && watch.Ran() > splitGrace {
			return false, errors.New("a Split that failed is still inside MPI; exit without finalizing")
		}
		return e.received == due && e.splits == 0, nil
	})
	if err == nil {
		_, err = e.lettersDue(ctx) // as a barrier
	}
	return err
}

// lettersDue is a collective of all processes, once they have stopped writing. It
// returns how many letters they have sent to this one.
func (e *endpoint) lettersDue(ctx context.Context) (due int64, err error) {
	n, lengths := 8*e.comm.Size, slices.Repeat([]int{8}, e.comm.Size)
	err = e.transfer(ctx, n, n, nil, func(t *libmpi.Transfer) error {
		copy(t.Send, buffer.Bytes(e.sent))
		return t.AllToAllV(e.comm, lengths, lengths)
	}, func(got []byte) {
		for _, sent := range buffer.As[int64](got) {
			due += sent
		}
	})
	return due, err
}

// deliver acts on a letter to b. The caller holds the endpoint's lock.
func (b *backend) deliver(l letter) {
	switch from := int(l.from); l.verb {
	case message:
		b.letters.add(l)
	case taken:
		b.endpoint.dataTags[l.dataTag] = true
	case aborted:
		b.setBroken(fault.Aborted(from, string(l.data)), l.count)
	case lost:
		b.setBroken(fault.Lost(from), l.count)
	case closed:
		b.left[from] = l.count
		b.retire()
	}
}
