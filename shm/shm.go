// Package shm is memory that the processes of one job share.
//
// A [Memory] is one sparse, anonymous file (a Linux memfd). One process creates
// it and hands its descriptor to the others, by inheritance or over a Unix
// socket. Any of them can then carve a [Range] out of it, which means the same
// bytes to all. The kernel frees the lot when the last descriptor and mapping
// are gone, however the processes end, and /dev/shm plays no part.
//
// Outside Linux, [Create] and [Open] return [errors.ErrUnsupported].
package shm

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/edsrzf/mmap-go"

	"github.com/huddle/huddle/internal/machine/host"
	"github.com/huddle/huddle/internal/machine/memfd"
	"github.com/huddle/huddle/internal/machine/region"
)

// First is the offset that the first [Memory.Carve] returns, so processes can find
// that range without being told.
const First = 64 << 10

const (
	// Pages are reserved this many bytes at a time, with a look at the free
	// memory before each piece, because other processes are reserving too.
	pieceBytes = 8 << 20
	// This much is left over, so that the process can still run.
	headroom = 4 << 20
	// Looking is slow, so small ranges share one look per this many bytes.
	uncheckedBytes = 1 << 20
	// No range is longer, so that a length fits an int and sums cannot overflow.
	maxLen = math.MaxInt / 2
)

var pageSize = int64(os.Getpagesize())

// A Range is a part of a [Memory]. Off is a multiple of the page size.
type Range struct{ Off, Len int64 }

// A Memory is one process's handle on the shared file. Its methods are safe for
// concurrent use.
type Memory struct {
	closing   sync.RWMutex // held for reading by the methods that use shared
	file      *os.File
	head      mmap.MMap
	shared    *counters // in head; nil after Close
	unchecked atomic.Int64
}

type counters struct {
	carved atomic.Int64 // bytes after First that have been given out
	// pending is the bytes of the pieces being reserved, which may not show in the
	// free memory yet. A process that dies leaves one counted, which is safe.
	pending atomic.Int64
	space   atomic.Uint64 // the file's region.Space, which the first Open sets
}

// Create makes an empty Memory that only this user can open. The name is a
// label, seen under /proc/PID/fd; it need not be unique.
func Create(name string) (*Memory, error) {
	f, err := memfd.Create(name)
	if err == nil {
		err = checkFileLimit(pageSize, pageSize)
	}
	if err == nil {
		err = memfd.Reserve(f, 0, pageSize)
	}
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("shm: create: %w", err)
	}
	return Open(f)
}

// Open returns the Memory behind f, which another process got from
// [Memory.File]. It takes f over, and closes it on failure.
func Open(f *os.File) (*Memory, error) {
	if f == nil {
		return nil, fmt.Errorf("shm: open: %w", os.ErrInvalid)
	}
	m := &Memory{file: f}
	err := memfd.CheckSealed(f)
	if err == nil {
		m.head, err = m.mapRange(Range{0, pageSize})
	}
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("shm: open: %w", err)
	}
	// Sound because head is page-aligned and stays mapped until Close.
	m.shared = (*counters)(unsafe.Pointer(&m.head[0]))
	m.shared.space.CompareAndSwap(0, uint64(region.NewSpace()))
	return m, nil
}

// File returns the file to hand to other processes. It belongs to m.
func (m *Memory) File() *os.File { return m.file }

// Carve returns a new range of n zero bytes. Its pages are reserved, so a lack
// of memory is an error here and not a signal later. No offset is ever given
// out twice, and there is no lock that a dying process could take with it.
func (m *Memory) Carve(n int64) (r Range, err error) {
	err = m.ifOpen("carve", func() error {
		r, err = m.carve(n)
		return err
	})
	return r, err
}

func (m *Memory) carve(n int64) (Range, error) {
	if n <= 0 {
		return Range{}, fmt.Errorf("length %d is not positive", n)
	}
	checked := n >= uncheckedBytes || m.unchecked.Add(n) >= uncheckedBytes
	if checked {
		m.unchecked.Store(0)
		if err := host.CheckMemory(n); err != nil {
			return Range{}, err
		}
	}
	if n > maxLen { // The system may have told of no limit.
		return Range{}, fmt.Errorf("%d bytes are too many to map", n)
	}
	r := Range{Len: n}
	for {
		carved := m.shared.carved.Load()
		r.Off = First + carved
		if err := checkFileLimit(n, r.Off+memfd.RoundUp(n)); err != nil {
			return Range{}, err
		}
		if m.shared.carved.CompareAndSwap(carved, carved+memfd.RoundUp(n)) {
			break
		}
	}
	for done := int64(0); done < n; done += pieceBytes {
		if err := m.reservePiece(Range{r.Off + done, n - done}, checked); err != nil {
			return Range{}, errors.Join(fmt.Errorf("%d bytes: %w", n, err), m.release(r))
		}
	}
	return r, nil
}

// reservePiece reserves the first piece of rest, if all of rest would fit.
func (m *Memory) reservePiece(rest Range, checked bool) error {
	piece := memfd.RoundUp(min(rest.Len, pieceBytes))
	others := m.shared.pending.Add(piece) - piece
	defer m.shared.pending.Add(-piece)
	if checked {
		pageTables := rest.Len / 256
		if err := host.CheckMemory(rest.Len + pageTables + max(others, 0) + headroom); err != nil {
			return err
		}
	}
	return memfd.Reserve(m.file, rest.Off, piece)
}

// Release gives the pages of r back to the system, the last of them whole.
// Mappings of r stay valid, and read as zero. r may be any whole pages of what has
// been carved: a part of one range, or several ranges.
func (m *Memory) Release(r Range) error {
	return m.ifOpen("release", func() error { return m.release(r) })
}

func (m *Memory) release(r Range) error {
	if err := m.checkRange(r); err != nil {
		return err
	}
	return memfd.Punch(m.file, r.Off, memfd.RoundUp(r.Len))
}

// Map maps r for reading and writing, until [Unmap]. It refuses a range that is
// not within the file, so r may come from a process that is not trusted to be
// right.
func (m *Memory) Map(r Range) (b []byte, err error) {
	err = m.ifOpen("map", func() error {
		if err = m.checkRange(r); err != nil {
			return err
		}
		if b, err = m.mapRange(r); err == nil {
			(&region.Region{Mem: b, File: region.Space(m.shared.space.Load()), Off: r.Off, Shared: true}).Add()
		}
		return err
	})
	return b, err
}

func (m *Memory) mapRange(r Range) (mmap.MMap, error) {
	info, err := m.file.Stat()
	if err != nil {
		return nil, err
	}
	if r.Len > info.Size()-r.Off {
		return nil, fmt.Errorf("%d bytes at offset %d lie beyond the end, %d", r.Len, r.Off, info.Size())
	}
	b, err := mmap.MapRegion(m.file, int(r.Len), mmap.RDWR, 0, r.Off)
	if err != nil {
		if limit := host.CheckMemory(r.Len); limit != nil {
			return nil, fmt.Errorf("%w: %w", err, limit)
		}
		return nil, fmt.Errorf("%d bytes: %w", r.Len, err)
	}
	return b, nil
}

// Unmap ends a mapping. It refuses a slice that is not the whole of one. As with a file
// descriptor's number, the next [Memory.Map] may return the same addresses again.
func Unmap(b []byte) error {
	region.Forget(b)
	if err := (*mmap.MMap)(&b).Unmap(); err != nil {
		return fmt.Errorf("shm: unmap: %w", err)
	}
	return nil
}

// Close closes this process's handle. Its mappings stay valid until [Unmap].
// After it, Carve, Map, Release and Close fail with [os.ErrClosed].
func (m *Memory) Close() error {
	m.closing.Lock()
	defer m.closing.Unlock()
	if m.shared == nil {
		return fmt.Errorf("shm: close: %w", os.ErrClosed)
	}
	m.shared = nil
	return errors.Join(Unmap(m.head), m.file.Close())
}

// ifOpen runs the body of the named method, and keeps m open meanwhile.
func (m *Memory) ifOpen(name string, body func() error) error {
	m.closing.RLock()
	defer m.closing.RUnlock()
	err := os.ErrClosed
	if m.shared != nil {
		err = body()
	}
	if err != nil {
		return fmt.Errorf("shm: %s: %w", name, err)
	}
	return nil
}

func (m *Memory) checkRange(r Range) error {
	end := First + m.shared.carved.Load()
	if r.Off < First || r.Off%pageSize != 0 || r.Len <= 0 || r.Len > maxLen || r.Len > end-r.Off {
		return fmt.Errorf("%d bytes at offset %d are not a carved range", r.Len, r.Off)
	}
	return nil
}

// checkFileLimit reports whether ulimit -f lets the file grow to end.
func checkFileLimit(asked, end int64) error {
	if limit := host.FileLimit(); uint64(end) > limit {
		return fmt.Errorf("%d bytes would take the shared file to %d, and ulimit -f is %d bytes; raise the limit", asked, end, limit)
	}
	return nil
}
