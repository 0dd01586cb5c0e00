package shm_test

import (
	"bytes"
	"math"
	"os"
	"testing"

	"github.com/huddle/huddle/shm"
)

func TestRenewReplacesOnlyWholePages(t *testing.T) {
	mem, page := create(t), int64(os.Getpagesize())
	r, err := mem.Carve(4 * page)
	check(t, err)
	b, before := mapped(t, mem, r), reserved(t, mem)
	for _, c := range []struct{ off, n, lo, hi int64 }{
		{0, 4 * page, 0, 4}, {1, 4*page - 2, 1, 3}, {page, page, 1, 2}, {page + 1, page, 0, 0}, {1, 2, 0, 0},
	} {
		copy(b, bytes.Repeat([]byte{1}, len(b)))
		want := bytes.Clone(b)
		clear(want[c.lo*page : c.hi*page])
		check(t, mem.Renew(shm.Range{Off: r.Off + c.off, Len: c.n}))
		if after := reserved(t, mem); after != before || !bytes.Equal(b, want) {
			t.Errorf("%+v: the bytes are wrong, or %d are reserved and not %d", c, after, before)
		}
	}
	for _, bad := range []shm.Range{{}, {Off: -1, Len: 8 * page}, {Off: r.Off, Len: -1}, {Off: r.Off + 1, Len: 5 * page}, {Off: math.MaxInt64, Len: math.MaxInt64}} {
		if mem.Renew(bad) == nil {
			t.Errorf("%+v was renewed", bad)
		}
	}
}
