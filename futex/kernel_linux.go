package futex

import (
	"math"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The private forms of these operations would not wake across processes.
const (
	opWait = 0
	opWake = 1
)

// kernelWait sleeps while *word is old. Every way it can end means "look
// again", so the result is dropped. It uses Syscall, not RawSyscall, so that
// the process's other goroutines can have this thread's P meanwhile.
func kernelWait(word *atomic.Uint32, old uint32, timeout time.Duration) {
	ts := unix.NsecToTimespec(int64(timeout))
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), opWait, uintptr(old), uintptr(unsafe.Pointer(&ts)), 0, 0)
}

func kernelWake(word *atomic.Uint32) {
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), opWake, math.MaxInt32)
}
