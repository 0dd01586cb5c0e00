//go:build amd64 || arm64

package job

import (
	"cmp"
	"math/bits"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/host"
)

// The kernel would give a new mapping the address of the last one unmapped, and a freed
// slice would then pass for the new one. So the program's mappings go to ever higher
// addresses, in the second quarter of the address space, which the kernel fills last.
// With 47 bits, an address comes round again only after 32 TiB have been allocated.
var addresses struct {
	sync.Mutex
	next uintptr
}

// mapAnew maps a range of the file at an address that no earlier one had.
func (f *file) mapAnew(off int64, n int) ([]byte, error) {
	page := uintptr(os.Getpagesize())
	length := (uintptr(n)+page-1)&^(page-1) + page // A gap keeps neighbours from merging.
	quarter := uintptr(1) << (bits.Len(uint(buffer.Address(f.header))) - 2)

	a := &addresses
	a.Lock()
	defer a.Unlock()
	for stride := length; ; stride *= 2 {
		if a.next < quarter || a.next+length > 2*quarter {
			a.next = quarter
		}
		hint := a.next
		a.next += stride
		at, _, errno := unix.Syscall6(unix.SYS_MMAP, hint, uintptr(n), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED, f.mem.File().Fd(), uintptr(off))
		if errno != 0 {
			return nil, cmp.Or(host.CheckMemory(int64(n)), os.NewSyscallError("mmap", errno))
		}
		// Sound because the address is outside the Go heap, and stays mapped until Unmap.
		mem := unsafe.Slice((*byte)(unsafe.Add(nil, at)), n)
		if at == hint || stride > quarter {
			return mem, nil
		}
		unmapAnew(mem) // Something else is there.
	}
}

// unmapAnew undoes mapAnew.
func unmapAnew(mem []byte) { _ = unix.MunmapPtr(unsafe.Pointer(&mem[0]), uintptr(len(mem))) }
