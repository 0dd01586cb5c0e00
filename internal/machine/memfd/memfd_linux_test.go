package memfd

import (
	"bytes"
	"errors"
	"os"
	"syscall"
	"testing"
)

func TestRenewReplacesOnlyWholePages(t *testing.T) {
	f, err := Create("renew")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	page := int64(os.Getpagesize())
	for _, c := range []struct{ off, n, lo, hi int64 }{
		{0, 4 * page, 0, 4}, {1, 4*page - 2, 1, 3}, {page, page, 1, 2}, {page + 1, page, 0, 0}, {1, 2, 0, 0},
	} {
		want, got := bytes.Repeat([]byte{1}, int(4*page)), make([]byte, 4*page)
		var before, after syscall.Stat_t
		_, writeErr := f.WriteAt(want, 0)
		err := errors.Join(syscall.Fstat(int(f.Fd()), &before), Renew(f, c.off, c.n), syscall.Fstat(int(f.Fd()), &after))
		_, readErr := f.ReadAt(got, 0)
		if err = errors.Join(writeErr, err, readErr); err != nil {
			t.Fatal(err)
		}
		clear(want[c.lo*page : c.hi*page])
		if after.Blocks != before.Blocks || !bytes.Equal(got, want) {
			t.Errorf("%+v: the bytes are wrong, or %d blocks are reserved and not %d", c, after.Blocks, before.Blocks)
		}
	}
}
