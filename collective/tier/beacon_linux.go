package tier

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A beacon is a socket that only the ranks able to meet its owner can reach. Like
// the one at which ranks join, it is abstract, and so confined to one kernel and
// one network namespace, and its callers check who owns it.

func beaconAddress(token string) *unix.SockaddrUnix {
	return &unix.SockaddrUnix{Name: "@huddle-beacon-" + token}
}

func beaconSocket() (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	return fd, os.NewSyscallError("socket", err)
}

// lightBeacon answers under token until stop is called.
func lightBeacon(token string) (stop func(), err error) {
	fd, err := beaconSocket()
	if err != nil {
		return nil, err
	}
	if err = unix.Bind(fd, beaconAddress(token)); err == nil {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	if err != nil {
		unix.Close(fd)
		return nil, os.NewSyscallError("listen", err)
	}
	file := os.NewFile(uintptr(fd), "beacon")
	conn, err := file.SyscallConn()
	if err != nil {
		file.Close()
		return nil, err
	}
	// Callers need no answer, only room in the backlog. Closing the file ends the Read.
	go func() {
		_ = conn.Read(func(fd uintptr) bool {
			for {
				caller, _, err := unix.Accept4(int(fd), unix.SOCK_CLOEXEC)
				if err != nil {
					return false
				}
				unix.Close(caller)
			}
		})
	}()
	return func() { file.Close() }, nil
}

// seesBeacon reports whether a process of this user answers under token.
func seesBeacon(ctx context.Context, token string) (bool, error) {
	fd, err := beaconSocket()
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	for {
		switch err := unix.Connect(fd, beaconAddress(token)); {
		case err == nil:
			owner, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
			return err == nil && int(owner.Uid) == os.Geteuid(), os.NewSyscallError("getsockopt", err)
		case !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR):
			return false, nil
		case ctx.Err() != nil:
			return false, ctx.Err()
		}
		time.Sleep(time.Millisecond) // The backlog is full.
	}
}
