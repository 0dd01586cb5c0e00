package host

import (
	"math/bits"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The system calls here get pointers to memory of the size that they fill or read. The
// wrappers in package unix would allocate, or stop at 1024 CPUs.

// ThisCPU returns the CPU that the calling thread is on.
func ThisCPU() int {
	var cpu uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0)
	return int(cpu)
}

// A mask is a thread's CPU affinity.
type mask [maxCPUs / bits.UintSize]uint

func (m *mask) pass(call uintptr) bool {
	_, _, errno := unix.RawSyscall(call, 0, unsafe.Sizeof(*m), uintptr(unsafe.Pointer(m)))
	return errno == 0
}

// swapMask changes the calling thread's mask, unless another thread or process has just done so.
func swapMask(from, to *mask) bool {
	var now mask
	return now.pass(unix.SYS_SCHED_GETAFFINITY) && now == *from && to.pass(unix.SYS_SCHED_SETAFFINITY)
}

// moving is held while MoveThread has a thread's mask narrowed, to hide that from ThreadCPUs.
var moving sync.Mutex

// MoveThread moves the calling thread to another of its allowed CPUs, which is not taken, and
// if possible is on the same NUMA node. It reports whether it could. It does not allocate.
//
// Linux has no call for that, so MoveThread narrows the thread's mask and at once restores it.
func MoveThread(taken func(cpu int) bool) bool {
	// Locking also stops the runtime from cloning this thread, and with it the narrow mask.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed, free, near mask
	allowed.pass(unix.SYS_SCHED_GETAFFINITY) // If that fails, no CPU is free.
	here, nodes := ThisCPU(), readNodes()
	for i, word := range &allowed {
		for ; word != 0; word &= word - 1 {
			if cpu := i*bits.UintSize + bits.TrailingZeros(word); cpu != here && !taken(cpu) {
				free[i] |= word & -word
				if nodes[cpu] == nodes[here] {
					near[i] |= word & -word
				}
			}
		}
	}
	if near != (mask{}) {
		free = near
	}
	if free == (mask{}) {
		return false
	}
	moving.Lock()
	defer moving.Unlock()
	return swapMask(&allowed, &free) && swapMask(&free, &allowed)
}
