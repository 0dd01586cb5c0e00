package meet

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// An address is where one job's ranks meet: an abstract socket, which the
// kernel gives to one process at a time, or a socket file, which belongs to
// whoever holds the lock file beside it.
type address struct {
	socket string   // for bind and connect
	dir    *os.File // nil for an abstract socket
	base   string   // of the two files in dir
}

const maxSocketPath = 107

// errTaken means that another process serves at the address, or is about to.
var errTaken = errors.New("address taken")

func baseName(uid int, name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("huddle-%d-%x", uid, sum[:16])
}

// IsAddress reports whether a socket's address, as /proc shows it, is one at which
// this user's ranks meet under name.
func IsAddress(socket, name string) bool {
	return strings.Contains(socket, baseName(os.Geteuid(), name))
}

func resolve(cfg Config) (*address, error) {
	a := &address{base: baseName(os.Geteuid(), cfg.Name)}
	if cfg.Dir == "" {
		a.socket = "@" + a.base
		return a, nil
	}
	dir, err := filepath.Abs(cfg.Dir)
	if err == nil {
		a.dir, err = os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot meet in directory %s: %w", cfg.Dir, err)
	}
	if a.socket = a.file(".sock"); len(a.socket) > maxSocketPath {
		a.socket = fmt.Sprintf("/proc/self/fd/%d/%s.sock", a.dir.Fd(), a.base)
	}
	return a, nil
}

func (a *address) file(suffix string) string { return filepath.Join(a.dir.Name(), a.base+suffix) }

func (a *address) String() string {
	if a.dir == nil {
		return a.socket
	}
	return a.file(".sock")
}

// private reports whether only the owner of its directory can reach the address.
func (a *address) private() bool {
	info, err := a.dir.Stat() // fails for an abstract socket
	return err == nil && info.Mode().Perm()&0o077 == 0
}

// dial connects to a server of this user.
func (a *address) dial() (*socket, error) {
	c, err := openSocket(func(fd int) error { return unix.Connect(fd, &unix.SockaddrUnix{Name: a.socket}) })
	// Not bound yet, not listening yet or any more, or its backlog is full.
	for _, passing := range []error{unix.ENOENT, unix.ECONNREFUSED, unix.ECONNRESET, unix.EAGAIN, unix.EINTR} {
		if errors.Is(err, passing) {
			return nil, errRetry
		}
	}
	if err != nil {
		return nil, err
	}
	if _, err := c.checkPeer(a); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// A listener holds an address.
type listener struct {
	*socket
	addr *address
	lock *os.File // nil for an abstract socket
}

// listen takes the address, or returns errTaken.
func (a *address) listen() (l *listener, err error) {
	l = &listener{addr: a}
	if a.dir != nil {
		if l.lock, err = lockFile(a.file(".lock")); err != nil {
			return nil, err
		}
		// What a killed job left. Should it stay, bind says so.
		os.Remove(a.file(".sock"))
	}
	l.socket, err = openSocket(func(fd int) error {
		_ = unix.Fchmod(fd, 0o600) // the mode of the file to come; checkPeer is the real guard
		if err := unix.Bind(fd, &unix.SockaddrUnix{Name: a.socket}); err != nil {
			return err
		}
		return unix.Listen(fd, unix.SOMAXCONN)
	})
	if err == nil {
		return l, nil
	}
	l.release()
	if a.dir == nil && errors.Is(err, unix.EADDRINUSE) {
		return nil, errTaken
	}
	return nil, err
}

// release frees the address and removes its files.
func (l *listener) release() {
	if l.socket != nil {
		l.close()
	}
	if l.lock != nil {
		os.Remove(l.addr.file(".sock"))
		os.Remove(l.lock.Name())
		l.lock.Close()
	}
}

// lockFile returns the file at path, locked, or errTaken.
func lockFile(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, explain(err)
	}
	err = uninterrupted(func() error { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) })
	// The last holder may have removed the file since it was opened here, and
	// a lock on a file without a name excludes nobody.
	if errors.Is(err, unix.EWOULDBLOCK) || err == nil && !stillNamed(f) {
		err = errTaken
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func stillNamed(f *os.File) bool {
	opened, _ := f.Stat() // After an error, SameFile is false.
	named, _ := os.Lstat(f.Name())
	return os.SameFile(opened, named)
}
