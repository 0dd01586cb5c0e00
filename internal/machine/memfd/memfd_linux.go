package memfd

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const maxName = 249 // the kernel's limit for a memfd

// Create returns an empty file that only this user can open, and that cannot shrink.
func Create(name string) (*os.File, error) {
	name = name[:min(len(name), maxName)]
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	f := os.NewFile(uintptr(fd), "memfd:"+name)
	if err = f.Chmod(0o600); err == nil {
		_, err = unix.FcntlInt(f.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// CheckSealed refuses a file that could shrink under a mapping, which would
// turn a load into SIGBUS.
func CheckSealed(f *os.File) error {
	seals, err := unix.FcntlInt(f.Fd(), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 {
		return fmt.Errorf("%s was not made by Create", f.Name())
	}
	return nil
}

// Reserve gives pages to n bytes at off, where the calling thread's memory policy says: by
// default, on its own NUMA node.
func Reserve(f *os.File, off, n int64) error { return fallocate(f, 0, off, n) }

// Punch takes the pages from n bytes at off, which then read as zero.
func Punch(f *os.File, off, n int64) error {
	return fallocate(f, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, off, n)
}

// fallocate works in smaller pieces after each interruption: some kernels undo
// the whole call on a signal, and a profiler's would never let a long one end.
func fallocate(f *os.File, mode uint32, off, n int64) error {
	for piece := n; n > 0; {
		piece = min(piece, n)
		switch err := unix.Fallocate(int(f.Fd()), mode, off, piece); {
		case errors.Is(err, unix.EINTR):
			piece = RoundUp(piece / 2)
		case err != nil:
			return os.NewSyscallError("fallocate", err)
		default:
			off, n = off+piece, n-piece
		}
	}
	return nil
}
