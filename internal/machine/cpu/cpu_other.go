//go:build !(amd64 || arm64) || purego

package cpu

// Pause does nothing in this build.
func Pause() {}

// Prefetch does nothing in this build.
func Prefetch([]byte) {}

// Claim does nothing in this build.
func Claim([]byte) {}
