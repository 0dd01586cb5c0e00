//go:build (amd64 || arm64) && !purego

package cpu

// Pause tells the processor that the caller is spinning.
func Pause()

// Prefetch asks for a cache line at every 64 bytes of b, and does not wait for them.
//
//go:noescape
func Prefetch(b []byte)

// Claim is Prefetch for lines that are about to be written: it takes them from the other cores.
//
//go:noescape
func Claim(b []byte)
