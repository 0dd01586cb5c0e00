//go:build !purego

package cpu

import "github.com/klauspost/cpuid/v2"

// methods returns the ways to copy. REP MOVSB comes first if the CPU says that it is fast.
func methods() []Method {
	if cpuid.CPU.Supports(cpuid.ERMS) {
		return []Method{Movsb, Memmove, Stream}
	}
	return []Method{Memmove, Movsb, Stream}
}

// repMovsb is copy for slices of one length. Its stores may pass each other, but no
// later store passes them, so it needs no fence.
//
//go:noescape
func repMovsb(dst, src []byte)

// streamLines is copy for whole cache lines of dst, with non-temporal stores and then a fence.
//
//go:noescape
func streamLines(dst, src []byte)

// copyLinesBack is copy for a multiple of 64 bytes. It stores some of every 64 back in src.
//
//go:noescape
func copyLinesBack(dst, src []byte)
