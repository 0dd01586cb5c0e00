package meet

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A socket is a Unix packet socket in the runtime's poller. Package net would
// do, but it links cgo's resolver into every importer.
type socket struct {
	file *os.File
	raw  syscall.RawConn
}

const socketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

// openSocket makes a socket and has setup bind or connect it.
func openSocket(setup func(fd int) error) (*socket, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|socketFlags, 0)
	if err != nil {
		return nil, explain(err)
	}
	if err := setup(fd); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return wrap(fd), nil
}

func wrap(fd int) *socket {
	file := os.NewFile(uintptr(fd), "meeting")
	raw, _ := file.SyscallConn() // fails only on a nil file
	return &socket{file: file, raw: raw}
}

// close wakes a goroutine that is reading, and is harmless twice.
func (s *socket) close() { s.file.Close() }

// readUntil sets the read deadline. That fails only once s is closed, which a read reports.
func (s *socket) readUntil(t time.Time) { _ = s.file.SetReadDeadline(t) }

// await calls op until it finds something to read, or the read deadline passes.
func (s *socket) await(op func(fd int) error) (err error) {
	pollErr := s.raw.Read(func(fd uintptr) bool {
		err = uninterrupted(func() error { return op(int(fd)) })
		return !errors.Is(err, unix.EAGAIN)
	})
	return cmp.Or(pollErr, err)
}

// now calls op without waiting for the socket.
func (s *socket) now(op func(fd int) error) (err error) {
	closedErr := s.raw.Control(func(fd uintptr) { err = uninterrupted(func() error { return op(int(fd)) }) })
	return cmp.Or(closedErr, err)
}

func uninterrupted(op func() error) error {
	for {
		if err := op(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (s *socket) accept() (*socket, error) {
	var conn int
	if err := s.await(func(fd int) (err error) {
		conn, _, err = unix.Accept4(fd, socketFlags)
		return err
	}); err != nil {
		return nil, err
	}
	return wrap(conn), nil
}

// send never waits. It has no need to: neither side has more than three
// messages unread, so a stopped peer cannot fill the socket.
func (s *socket) send(m message, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	packet := m.encode()
	return s.now(func(fd int) error { return unix.Sendmsg(fd, packet, rights, nil, unix.MSG_NOSIGNAL) })
}

var errNoRoom = fmt.Errorf("cannot receive the job's files: %w", explain(unix.EMFILE))

// receive waits for a message. Only a grant comes with files.
func (s *socket) receive() (message, []*os.File, error) {
	packet := make([]byte, maxPacket+1) // a longer packet is cut, and still too long to decode
	rights := make([]byte, unix.CmsgSpace(4*MaxFiles))
	var n, rightsBytes, flags int
	read := func(fd int) (err error) {
		n, rightsBytes, flags, _, err = unix.Recvmsg(fd, packet, rights, unix.MSG_CMSG_CLOEXEC)
		return err
	}
	err := s.await(read)
	if errors.Is(err, unix.ECONNRESET) {
		// The peer closed with a message of ours unread. The kernel reports
		// that first, but still holds the peer's last words.
		err = s.await(read)
	}
	if err != nil {
		return message{}, nil, err
	}
	files := parseRights(rights[:rightsBytes])
	m, err := decode(packet[:n])
	switch {
	case n == 0:
		err = io.EOF
	case err == nil && flags&unix.MSG_CTRUNC != 0:
		err = errNoRoom
	case err == nil && m.verb == grant:
		return m, files, nil
	}
	closeFiles(files)
	return m, nil, err
}

func parseRights(control []byte) []*os.File {
	var files []*os.File
	parts, _ := unix.ParseSocketControlMessage(control) // the kernel wrote it
	for i := range parts {
		fds, _ := unix.ParseUnixRights(&parts[i])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "job file"))
		}
	}
	return files
}

func closeFiles(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}

// explain adds the remedy to errors about too many descriptors.
func explain(err error) error {
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ETOOMANYREFS) {
		return fmt.Errorf("%w; raise ulimit -n", err)
	}
	return err
}
