package shm

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const maxName = 249 // the kernel's limit for a memfd

func createFile(name string) (*os.File, error) {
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

// checkSealed refuses a file that could shrink under a mapping, which would
// turn a load into SIGBUS.
func checkSealed(f *os.File) error {
	seals, err := unix.FcntlInt(f.Fd(), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 {
		return fmt.Errorf("%s was not made by Create", f.Name())
	}
	return nil
}

func reserve(f *os.File, r Range) error { return fallocate(f, 0, r) }

func punch(f *os.File, r Range) error {
	return fallocate(f, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, r)
}

// fallocate works in smaller pieces after each interruption: some kernels undo
// the whole call on a signal, and a profiler's would never let a long one end.
func fallocate(f *os.File, mode uint32, r Range) error {
	for piece := r.Len; r.Len > 0; {
		piece = min(piece, r.Len)
		switch err := unix.Fallocate(int(f.Fd()), mode, r.Off, piece); {
		case errors.Is(err, unix.EINTR):
			piece = roundUp(piece / 2)
		case err != nil:
			return os.NewSyscallError("fallocate", err)
		default:
			r = Range{r.Off + piece, r.Len - piece}
		}
	}
	return nil
}
