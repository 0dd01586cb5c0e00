package mail

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/cpu"
	"github.com/huddle/huddle/internal/machine/kernel"
	"github.com/huddle/huddle/internal/machine/stopwatch"
)

// A tray holds one chunk, in place of the record that names it. A ring's writer must win each
// cache line back from its reader, but either member of a pair may fill the trays of both their
// links. So two ranks that send to each other write over the lines that they have just read:
//
//	rank 0    fills A    reads B, and fills it    reads A, and fills it ...
//	rank 1    fills B    reads A, and fills it    reads B, and fills it ...
//
// A sender claims a tray with a compare-and-swap. Its reader either frees it or sends it back full.
type tray struct {
	mem   []byte // nil until this rank has mapped it
	taken *atomic.Uint32
}

const wordSize = 8

func (t *tray) claim() bool {
	return t != nil && t.mem != nil && t.taken.Load() == 0 && t.taken.CompareAndSwap(0, 1)
}

// putData sends an eager message or a chunk as its recipe says, if there is room. Without a free
// tray it uses the ring, unless one is sure to come: the receiver of a chunk is reading this link,
// so that takes only that this rank is reading the other.
func (b *Box) putData(l *outLink, e *layout.Envelope, data []byte) bool {
	r, in := b.recipe(e), b.linkFrom(l.peer)
	if r.Ahead > 1 || l.tray.mem == nil || b.reserve(l, wordSize) == nil {
		return b.put(l, e, data)
	}
	for _, t := range [...]*tray{in.warm, &l.tray, &in.tray} {
		if t.claim() {
			b.publish(r, t.mem, data)
			b.putTray(l, *e, t, len(data))
			return true
		}
	}
	return (e.Kind == layout.Eager || in.wanted == 0) && b.put(l, e, data)
}

// putTray adds the record, for which there is room, of a tray that holds n bytes.
func (b *Box) putTray(l *outLink, e layout.Envelope, t *tray, n int) {
	e.Tray = layout.ReceiversTray
	if t == &l.tray {
		e.Tray = layout.SendersTray
	}
	b.put(l, &e, binary.NativeEndian.AppendUint64(b.word[:0], uint64(n)))
}

// trayOf returns the tray that a record from l names.
func (b *Box) trayOf(l *inLink, e *layout.Envelope) *tray {
	if e.Tray == layout.SendersTray {
		return &l.tray
	}
	return &b.linkTo(l.peer).tray
}

// unpack copies a record's envelope to e, and returns its data. If there is no record, or it is
// damaged, e has no Kind.
func (b *Box) unpack(l *inLink, record []byte, e *layout.Envelope) []byte {
	if len(record) < layout.EnvelopeSize {
		return nil
	}
	shared, data := layout.Record(record)
	*e = *shared
	if e.Tray == 0 {
		return data
	}
	if mem := b.trayOf(l, e).mem; mem != nil && len(data) == wordSize {
		if n := binary.NativeEndian.Uint64(data); n <= uint64(len(mem)) {
			return mem[:n]
		}
	}
	e.Kind = 0
	return nil
}

// take copies a record's data to that offset in dst, which is as long as the whole message.
func (b *Box) take(l *inLink, e *layout.Envelope, dst []byte, off int, data []byte) {
	if e.Recipe == 0 {
		cpu.Fetch(dst[off:], data)
		return
	}
	if e.Timed != 0 && l.began == 0 {
		l.began = stopwatch.Now()
	}
	if e.Tray == 0 {
		b.fetch(b.recipe(e), dst[off:], data)
	} else {
		b.empty(l, e, dst[off:], data)
	}
	if off+len(data) < len(dst) {
		return
	}
	l.led[bits.Len(uint(len(dst)))] = e.Recipe
	if e.Timed != 0 {
		l.reportTime(e, dst)
	}
}

// empty copies data out of its tray. If both ranks are streaming, the tray goes back with the next chunk.
func (b *Box) empty(l *inLink, e *layout.Envelope, dst, data []byte) {
	t, out := b.trayOf(l, e), b.linkTo(l.peer)
	r := b.recipe(&out.chunks)
	if e.Kind != layout.Data || out.streaming == nil || out.chunks.Kind != layout.Data || r.Ahead > 1 || b.reserve(out, wordSize) == nil {
		b.fetch(b.recipe(e), dst, data)
		l.warm = t
		t.taken.Store(0)
		return
	}
	chunk, n := b.nextChunk(out), 0
	if r.Weave {
		n = min(len(data), len(chunk))
		b.weave(n, dst, data, data, chunk)
	}
	b.fetch(r, dst[n:], data[n:])
	b.publish(r, t.mem[n:], chunk[n:])
	b.putTray(out, out.chunks, t, len(chunk))
	b.sent(out, len(chunk))
}

// publish copies src, which is this rank's own, to where a peer will read it.
func (b *Box) publish(r *tune.Recipe, dst, src []byte) {
	if r.Weave && !r.WriteBack && len(src) >= tune.MinMail {
		b.weave(len(src), dst, src)
	} else {
		r.Copy.Publish(dst, src)
	}
}

// fetch copies src, which a peer has written, to this rank's own memory.
func (b *Box) fetch(r *tune.Recipe, dst, src []byte) {
	switch {
	case r.Weave && r.WriteBack:
		b.weave(len(src), dst, src, src, src)
	case r.Weave:
		b.weave(len(src), dst, src)
	case r.WriteBack:
		cpu.FetchAndWriteBack(dst, src)
	default:
		r.Copy.Fetch(dst, src)
	}
}

// weave copies n bytes for one or two pairs of a destination and a source, a few cache lines at a time.
func (b *Box) weave(n int, pairs ...[]byte) {
	copies := b.copies[:len(pairs)/2]
	for i := range copies {
		copies[i] = kernel.Copy{Dst: buffer.Pointer(pairs[2*i][:n]), Src: buffer.Pointer(pairs[2*i+1][:n])}
	}
	kernel.Weave(0, 0, nil, nil, copies, n)
	clear(copies)
}
