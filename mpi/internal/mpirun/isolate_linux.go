package mpirun

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// isolated runs f in a new network namespace that has only loopback, if this user
// may make one. Otherwise MPI's settings alone keep it there.
func isolated(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // The thread ends with the goroutine, and the namespace with it.
		if unix.Unshare(unix.CLONE_NEWNET) == nil {
			if err := raiseLoopback(); err != nil {
				done <- fmt.Errorf("bringing up loopback in a new network namespace: %w", err)
				return
			}
		}
		done <- f()
	}()
	return <-done
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	lo, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	lo.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo)
}
