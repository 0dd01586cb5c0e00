//go:build linux && (amd64 || arm64)

package failtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/meet"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

func killAll(t *testing.T, ranks []*ranktest.Rank) {
	t.Helper()
	for _, r := range ranks {
		must(t, r.Process.Kill())
	}
	reap(t, ranks...)
}

func TestRestartUnderOneName(t *testing.T) {
	t.Parallel()
	for _, where := range []string{"abstract socket", "Dir"} {
		t.Run(where, func(t *testing.T) {
			p, name, dir := newProgram(t, ranktest.Joined(works)), newName(), t.TempDir()
			in := env()
			if where == "Dir" {
				in = env("HUDDLE_DIR=" + dir)
			}
			server := p.start(1, in, place(name, 0, 4))
			must(t, eventually("rank 0 to listen", func() bool { return sockets(name) > 0 || listening(dir) }))
			client := p.start(1, in, place(name, 2, 4))
			must(t, eventually("rank 2 to connect", func() bool { return hasSocket(client[0]) }), halt(client[0], unix.SIGSTOP))
			killAll(t, append(server, client...))

			first := p.start(1, in, place(name, 1, 2))
			must(t, eventually("rank 1 to listen", func() bool { return hasSocket(first[0]) }))
			succeed(t, append(first, p.start(1, in, place(name, 0, 2))...)...)
			must(t, leftovers(name, dir))
		})
	}
}

func TestRanksDisagreeInJoin(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		ranks, sizes [2]int
		newer        bool // the second process has another layout
		text         string
	}{
		"one rank twice": {ranks: [2]int{1, 1}, sizes: [2]int{2, 2}, text: "two processes claim rank 1"},
		"size":           {ranks: [2]int{0, 1}, sizes: [2]int{2, 3}, text: "disagree on the size"},
		"layout version": {ranks: [2]int{0, 1}, sizes: [2]int{2, 2}, newer: true, text: "disagree on the layout version"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			succeed(t, ranktest.Start(t, 2, nil, func(ctx context.Context, cfg collective.Config) error {
				i := cfg.Rank
				cfg.Rank, cfg.Size = test.ranks[i], test.sizes[i]
				if test.newer && i == 1 {
					_, err := meet.Meet(ctx, meet.Config{Name: cfg.Name, Rank: cfg.Rank, Size: cfg.Size, Version: layout.Version + 1}, nil)
					return mentions(err, test.text)
				}
				_, err := collective.Join(ctx, cfg)
				return want(err, collective.ErrMismatch, nil, test.text)
			})...)
		})
	}
}

func TestKillingEverythingLeavesNothing(t *testing.T) {
	t.Parallel()
	p := newProgram(t, ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
		child, err := c.Split(ctx, 0, 0)
		b, allocErr := direct.buffers(c)
		err = errors.Join(err, allocErr)
		for round := 0; err == nil; round++ {
			err = errors.Join(ringOp.run(ctx, c, b, direct.part, round), allReduce.run(ctx, child, b, direct.part, round))
			if round == 0 {
				cue()
			}
		}
		time.Sleep(hang) // until its own turn comes
		return err
	}))
	name, dir, watch := newName(), t.TempDir(), newMemoryWatch(t)
	for i := range repeats(20, 2) {
		ranks := p.start(3, confine(dir), env("HUDDLE_NAME="+name, "HUDDLE_DIR="+[]string{"", dir}[i%2]))
		p.awaitCues(len(ranks))
		must(t, watch.add(ranks[0].Process.Pid, name))
		killAll(t, ranks)
		must(t, watch.destroyed(hang), leftovers(name, dir))
	}
}

// The stranger starts as root, since only root may run the test binary, and then
// becomes another user. The job is root's, in this process.
func TestAnotherUser(t *testing.T) {
	t.Parallel()
	const nobody, targetVar = 65534, "HUDDLE_TEST_TARGET"
	stranger := func(t *testing.T, act func(job string, socket int, at unix.Sockaddr) error) *program {
		if os.Geteuid() != 0 {
			unprivileged(t, "act as another user", os.ErrPermission)
		}
		return newProgram(t, func(_ context.Context, cfg collective.Config) error {
			if err := errors.Join(syscall.Setgid(nobody), syscall.Setuid(nobody)); err != nil {
				return err
			}
			socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET, 0)
			if err != nil {
				return err
			}
			return act(cfg.Name, socket, &unix.SockaddrUnix{Name: "@" + address(0, cfg.Name)})
		})
	}
	// readPacket returns the packet that arrives on a socket, which is empty at its end.
	readPacket := func(socket int) []byte {
		packet := make([]byte, 4096)
		n, err := unix.Read(socket, packet)
		for errors.Is(err, unix.EINTR) {
			n, err = unix.Read(socket, packet)
		}
		return packet[:max(n, 0)]
	}

	t.Run("cannot join", func(t *testing.T) {
		p := stranger(t, func(_ string, socket int, at unix.Sockaddr) error {
			hello, err := strconv.Unquote(os.Getenv(targetVar))
			if err != nil {
				return err
			}
			if err := eventually("the server", func() bool { return unix.Connect(socket, at) == nil }); err != nil {
				return err
			}
			_ = unix.Sendmsg(socket, []byte(hello), nil, nil, unix.MSG_NOSIGNAL) // It may be shut out already.
			if answer := readPacket(socket); len(answer) > 0 {
				return fmt.Errorf("the server answered %q", answer)
			}
			return nil
		})
		ctx, cfg := bounded(t), collective.Config{Name: newName(), Size: 2}
		hello := overhear(t, ctx, cfg.Name, readPacket)
		ranks := p.start(1, place(cfg.Name, 1, 2), env(targetVar+"="+strconv.Quote(string(hello))))
		must(t, together(2, func(rank int) error {
			if rank == 1 {
				succeed(t, ranks...)
			}
			return ranktest.Joined(works)(ctx, collective.Config{Name: cfg.Name, Rank: rank, Size: 2})
		}))
	})
	t.Run("cannot pose as the server", func(t *testing.T) {
		p := stranger(t, func(_ string, socket int, at unix.Sockaddr) error {
			if err := errors.Join(unix.Bind(socket, at), unix.Listen(socket, 1)); err != nil {
				return err
			}
			cue()
			if said := readPacket(accept(socket)); len(said) > 0 {
				return fmt.Errorf("the rank said %q", said)
			}
			return nil
		})
		ranks := p.start(1)
		p.awaitCues(1)
		_, err := collective.Join(bounded(t), collective.Config{Name: ranks[0].Name, Size: 2})
		must(t, want(err, os.ErrPermission, nil, "another user (uid 65534"))
		succeed(t, ranks...)
	})
	t.Run("cannot read", func(t *testing.T) {
		p := stranger(t, func(string, int, unix.Sockaddr) error {
			if _, err := os.Open(os.Getenv(targetVar)); !errors.Is(err, os.ErrPermission) {
				return fmt.Errorf("opening the job's memory gave %s", fmt.Sprint(err))
			}
			return nil
		})
		name := newName()
		joinedAs(t, collective.Config{Name: name, Size: 2})
		path, err := memoryOf(os.Getpid(), name)
		must(t, err)
		info, err := os.Stat(path)
		if must(t, err); info.Mode().Perm() != 0o600 {
			t.Errorf("the job's memory has mode %v", info.Mode())
		}
		succeed(t, p.start(1, env(targetVar+"="+path))...)
	})
}

// accept returns the next connection, or a descriptor that cannot be read.
func accept(listener int) int {
	for {
		if conn, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC); !errors.Is(err, unix.EINTR) {
			return conn
		}
	}
}

// overhear returns the hello of a real rank 1 of 2, for a stranger to repeat.
func overhear(t *testing.T, ctx context.Context, job string, read func(socket int) []byte) []byte {
	job += "-decoy"
	listener, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	defer unix.Close(listener)
	must(t, unix.Bind(listener, &unix.SockaddrUnix{Name: "@" + address(0, job)}), unix.Listen(listener, 1))
	ctx, cancel := context.WithCancel(ctx)
	result := make(chan error)
	go func() { result <- ranktest.Joined(works)(ctx, collective.Config{Name: job, Rank: 1, Size: 2}) }()
	conn := accept(listener)
	defer unix.Close(conn)
	hello := read(conn)
	cancel()
	if err := <-result; len(hello) == 0 {
		t.Fatalf("the rank said nothing, and ended with %v", err)
	}
	return hello
}

func listening(dir string) bool {
	files, _ := filepath.Glob(dir + "/*.sock") // The pattern is well formed.
	return len(files) > 0
}

// hasSocket reports whether r has got as far as Join's socket.
func hasSocket(r *ranktest.Rank) bool {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", r.Process.Pid))
	return slices.ContainsFunc(paths, func(path string) bool {
		target, _ := os.Readlink(path) // It may have been closed since.
		return strings.HasPrefix(target, "socket:")
	})
}
