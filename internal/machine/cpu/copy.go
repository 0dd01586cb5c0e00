// Package cpu gives hints to the processor, and has several ways to copy between cores.
// Nothing here has any effect on a result.
package cpu

import (
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/huddle/huddle/internal/machine/race"
)

// A Method is an instruction to copy with. Which is fastest depends on the CPU, and on where
// the other core is. Every build accepts every Method, and uses Go's copy for those it lacks.
type Method uint8

// The methods.
const (
	// Memmove is Go's copy. Its stores must first win each cache line back from a core that
	// has read it.
	Memmove Method = iota
	// Movsb is REP MOVSB, which can overwrite whole lines without fetching them, but takes a
	// while to start.
	Movsb
	// Stream fetches with non-temporal stores, which suits a dst that is larger than the
	// caches. It publishes as Movsb does.
	Stream
)

// Copies below these lengths use Go's copy, whatever the Method.
const (
	shortPublish = 2 << 10
	shortFetch   = 16 << 10
)

const line = 64

var methodNames = [...]string{Memmove: "memmove", Movsb: "movsb", Stream: "stream"}

func (m Method) String() string { return methodNames[min(int(m), len(methodNames)-1)] }

// ParseMethod returns the Method with that name, in any letter case.
func ParseMethod(name string) (m Method, ok bool) {
	i := slices.Index(methodNames[:], strings.ToLower(strings.TrimSpace(name)))
	return Method(max(i, 0)), i >= 0
}

var (
	all  = methods()
	only atomic.Pointer[Method] // that the user allows, or nil
)

// ReadMethods returns those that this process may use: all that the CPU has, or else the one in
// HUDDLE_COPY, which from now on stands in for the others.
func ReadMethods() []Method {
	m, ok := ParseMethod(os.Getenv("HUDDLE_COPY"))
	if ok && slices.Contains(all, m) {
		only.Store(&m)
	} else {
		only.Store(nil)
	}
	return Methods()
}

// Methods returns what [ReadMethods] last did. The first is a sound default.
func Methods() []Method {
	if m := only.Load(); m != nil {
		return []Method{*m}
	}
	return slices.Clone(all)
}

func (m Method) orOnly() Method {
	if allowed := only.Load(); allowed != nil {
		return *allowed
	}
	return m
}

// Publish is copy, from private memory into shared memory that a peer has lately
// read. The slices must not overlap. An atomic store that follows it publishes all
// the bytes. The copy cannot be preempted, so keep it to a few hundred KiB.
func (m Method) Publish(dst, src []byte) {
	if n := min(len(dst), len(src)); n < shortPublish || m.orOnly() == Memmove {
		copy(dst, src)
	} else {
		repMovsb(cut(dst, src, n))
	}
}

// Fetch is like [Method.Publish], out of shared memory that a peer has just written.
func (m Method) Fetch(dst, src []byte) {
	n := min(len(dst), len(src))
	switch m = m.orOnly(); {
	case n < shortFetch || m == Memmove:
		copy(dst, src)
	case m == Stream:
		head := copy(dst[:-uintptr(unsafe.Pointer(&dst[0]))%line], src)
		lines := (n - head) &^ (line - 1)
		streamLines(cut(dst[head:], src[head:], lines))
		copy(dst[head+lines:], src[head+lines:])
	default:
		repMovsb(cut(dst, src, n))
	}
}

// Publish is [Method.Publish] with the default method, for a copy that is not worth timing.
func Publish(dst, src []byte) { all[0].Publish(dst, src) }

// Fetch is [Method.Fetch] with the default method.
func Fetch(dst, src []byte) { all[0].Fetch(dst, src) }

// FetchAndWriteBack is a Fetch that also writes to each cache line of src what it held. The line
// then belongs to this core alone, and on some CPUs its next writer wins it in one trip and not
// two. Nobody else may be using src.
func FetchAndWriteBack(dst, src []byte) {
	lines := min(len(dst), len(src)) &^ (line - 1)
	copyLinesBack(cut(dst, src, lines))
	copy(dst[lines:], src[lines:])
}

// cut returns the first n bytes of each slice, and tells the race detector of the copy that
// assembly is about to make.
func cut(dst, src []byte, n int) (_, _ []byte) {
	race.ReadRange(unsafe.Pointer(unsafe.SliceData(src)), n)
	race.WriteRange(unsafe.Pointer(unsafe.SliceData(dst)), n)
	return dst[:n], src[:n]
}
