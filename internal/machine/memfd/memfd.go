// Package memfd makes Linux's anonymous files, and gives them pages or takes those away.
// Elsewhere it returns [errors.ErrUnsupported].
package memfd

import "os"

// RoundUp rounds n bytes up to whole pages.
func RoundUp(n int64) int64 { return (n + int64(os.Getpagesize()-1)) &^ int64(os.Getpagesize()-1) }

// Renew replaces the pages that lie wholly within n bytes at off by zeroed ones, as [Reserve] places them.
func Renew(f *os.File, off, n int64) error {
	start, end := RoundUp(off), (off+n)&^int64(os.Getpagesize()-1)
	if err := Punch(f, start, end-start); err != nil {
		return err
	}
	return Reserve(f, start, end-start)
}
