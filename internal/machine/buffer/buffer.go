// Package buffer treats one slice, or many laid end to end, as a row of bytes.
package buffer

// A Buffer is a view of a slice or of a [List]. The zero value is empty.
type Buffer struct {
	flat  []byte
	list  *List
	skip  int // bytes of list that lie before the view
	piece int // of list, where Next last was
}

// Of returns a view of b.
func Of(b []byte) Buffer { return Buffer{flat: b} }

// Set makes b a view of flat.
func (b *Buffer) Set(flat []byte) { b.flat, b.list = flat, nil }

// Flat returns b's bytes if it is one slice, and otherwise nil.
func (b *Buffer) Flat() []byte { return b.flat }

// Len returns the number of bytes in b.
func (b *Buffer) Len() int {
	if b.list == nil {
		return len(b.flat)
	}
	return b.list.Len() - b.skip
}

// From returns b without its first off bytes.
func (b *Buffer) From(off int) Buffer {
	if b.list == nil {
		return Buffer{flat: b.flat[off:]}
	}
	return Buffer{list: b.list, skip: b.skip + off}
}

// runs returns the contiguous bytes that start at off, which is below Len, and the pieces that follow.
func (b *Buffer) runs(off int) (first []byte, rest []piece) {
	if b.list == nil {
		return b.flat[off:], nil
	}
	pieces := b.list.pieces[b.list.find(b.skip+off):]
	return pieces[0].from(b.skip + off), pieces[1:]
}

// Next returns the contiguous bytes that start at off, which is below Len. It remembers the
// piece, so a caller that walks forward through its own copy of a Buffer needs no search.
func (b *Buffer) Next(off int) []byte {
	if b.list == nil {
		return b.flat[off:]
	}
	pieces, at := b.list.pieces, b.skip+off
	if b.piece+1 < len(pieces) && at == pieces[b.piece].end {
		b.piece++
	} else if b.piece >= len(pieces) || at >= pieces[b.piece].end || at < pieces[b.piece].start {
		b.piece = b.list.find(at)
	}
	return pieces[b.piece].from(at)
}

// Read fills dst from b, starting at off.
func (b *Buffer) Read(dst []byte, off int) {
	if b.list == nil {
		copy(dst, b.flat[off:])
	} else {
		Copy(Of(dst), b.From(off), len(dst), plain)
	}
}

// Write copies src into b, starting at off.
func (b *Buffer) Write(src []byte, off int) {
	if b.list == nil {
		copy(b.flat[off:], src)
	} else {
		Copy(b.From(off), Of(src), len(src), plain)
	}
}

func plain(dst, src []byte) { copy(dst, src) }

// long is the length of a piece below which nothing beats ordinary loads and stores.
const long = 2 << 10 //nolint:unused // The assembly uses it.

// Copy copies the first n bytes of src to dst, a run at a time, with move unless the run
// is short. It skips those that are in place already.
func Copy(dst, src Buffer, n int, move func(dst, src []byte)) {
	if n <= 0 {
		return
	}
	to, tos := dst.runs(0)
	from, froms := src.runs(0)
	for {
		run := min(len(to), len(from), n)
		if Address(to) != Address(from) {
			move(to[:run], from[:run])
		}
		if n -= run; n == 0 {
			return
		}
		// Short pieces take less time than a turn of this loop, so they have a leaner one.
		var pieces, bytes int
		switch to, from = to[run:], from[run:]; {
		case len(to) > 0:
			pieces, bytes = copyShort(froms, nil, to, min(len(to), n), false)
			to, froms = to[bytes:], froms[pieces:]
		case len(from) > 0:
			pieces, bytes = copyShort(tos, nil, from, min(len(from), n), true)
			tos, from = tos[pieces:], from[bytes:]
		default:
			pieces, bytes = copyShort(tos, froms, nil, n, true)
			tos, froms = tos[pieces:], froms[pieces:]
		}
		if n -= bytes; n == 0 {
			return
		}
		if len(to) == 0 {
			to, tos = tos[0].bytes(), tos[1:]
		}
		if len(from) == 0 {
			from, froms = froms[0].bytes(), froms[1:]
		}
	}
}

// Hash returns a hash of where the pieces of a whole Buffer lie, and in what order.
func (b *Buffer) Hash() uint64 {
	if b.list != nil {
		return b.list.hash
	}
	return hashPiece(Address(b.flat), len(b.flat))
}

// Same reports whether b and c are the same bytes, however they are cut.
func (b *Buffer) Same(c *Buffer) bool {
	if b.list != nil && b.list == c.list {
		return b.skip == c.skip
	}
	x, y, same := *b, *c, b.Len() == c.Len()
	for done := 0; same && done < x.Len(); {
		p, q := x.Next(done), y.Next(done)
		same, done = Address(p) == Address(q), done+min(len(p), len(q))
	}
	return same
}
