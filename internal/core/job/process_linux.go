//go:build amd64 || arm64

package job

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/internal/machine/buffer"
)

// Processes reports whether this system can run process ranks.
const Processes = true

// Until a rank has ended, byte number rank of the job's file is locked. The lock
// belongs to an open file description of its own, which the kernel drops when the
// process dies, before it is reaped and whatever PID namespace it is in. A stopped
// process keeps it.

// reopen returns a new description of f's file.
func reopen(f *os.File) (*os.File, error) {
	again, err := os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", f.Fd()), os.O_RDWR, 0)
	if err != nil {
		return nil, fmt.Errorf("reopening the shared memory, which needs /proc: %w", err)
	}
	return again, nil
}

// lockRank returns a new description of the file, with that rank's lock.
func lockRank(shared *os.File, rank int) (*os.File, error) {
	f, err := reopen(shared)
	if err != nil {
		return nil, err
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(rank), Len: 1}
	if err := unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &lock); err != nil {
		f.Close()
		return nil, os.NewSyscallError("fcntl F_OFD_SETLK", err)
	}
	return f, nil
}

// keep returns a mapping that holds f's description, and so its lock, once f is
// closed. Unlike a descriptor, it is not inherited by a forked child, and it goes
// only when no thread is left to write to memory. Its offset tells huddle inspect
// the rank.
func keep(f *os.File, rank int) ([]byte, error) {
	page := os.Getpagesize()
	mem, err := unix.Mmap(int(f.Fd()), int64(rank*page), page, unix.PROT_NONE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return mem, os.NewSyscallError("madvise", unix.Madvise(mem, unix.MADV_DONTFORK))
}

// locked reports whether a rank still has its lock. In doubt, it has.
func (f *file) locked(rank int) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(rank), Len: 1}
	err := unix.FcntlFlock(f.mem.File().Fd(), unix.F_OFD_GETLK, &lock)
	return err != nil || lock.Type != unix.F_UNLCK
}

// resident reports whether the first page of a mapping is in memory, without
// bringing it in.
func resident(b []byte) bool {
	var state byte
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, buffer.Address(b), 1, uintptr(unsafe.Pointer(&state)))
	return errno == 0 && state&1 != 0
}
