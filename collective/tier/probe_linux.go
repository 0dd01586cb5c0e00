package tier

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Ranks learn whether they can meet by connecting to each other's sockets. Like the one at
// which ranks join, these are abstract, and so confined to one kernel and one network
// namespace. Nobody accepts the connections: making one is the proof.

func probeAddress(token string) *unix.SockaddrUnix {
	return &unix.SockaddrUnix{Name: "@huddle-probe-" + token}
}

func probeSocket() (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	return fd, os.NewSyscallError("socket", err)
}

// listenForProbes makes token reachable until stop is called.
func listenForProbes(token string) (stop func(), err error) {
	fd, err := probeSocket()
	if err != nil {
		return nil, err
	}
	if err = unix.Bind(fd, probeAddress(token)); err == nil {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	if err != nil {
		unix.Close(fd)
		return nil, os.NewSyscallError("listen", err)
	}
	return func() { unix.Close(fd) }, nil
}

// probe reports whether a process of this user listens under token.
func probe(token string) (bool, error) {
	fd, err := probeSocket()
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	if err := unix.Connect(fd, probeAddress(token)); err != nil {
		// A full backlog shows a listener, though not whose. The join checks that again.
		return errors.Is(err, unix.EAGAIN), nil
	}
	owner, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	return err == nil && int(owner.Uid) == os.Geteuid(), os.NewSyscallError("getsockopt", err)
}
