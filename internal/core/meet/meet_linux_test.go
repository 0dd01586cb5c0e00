package meet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// patience bounds waits that should end at once.
const patience = 30 * time.Second

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// job returns a Config whose name no other test or process uses.
func job(t *testing.T, size int) Config {
	return Config{Name: fmt.Sprint(t.Name(), os.Getpid(), time.Now().UnixNano()), Size: size}
}

func (c Config) as(rank int) Config {
	c.Rank, c.Info = rank, fmt.Appendf(nil, "<%d>", rank)
	return c
}

// bothAddresses runs test on an abstract socket and on a socket file.
func bothAddresses(t *testing.T, size int, test func(*testing.T, Config)) {
	t.Run("abstract", func(t *testing.T) { test(t, job(t, size)) })
	t.Run("dir", func(t *testing.T) {
		cfg := job(t, size)
		cfg.Dir = t.TempDir()
		test(t, cfg)
	})
}

// echo gives each rank a common file that holds the size, and one with its own Info.
func echo(infos [][]byte) ([][]*os.File, error) {
	var errs []error
	holding := func(text []byte) *os.File {
		fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC)
		f := os.NewFile(uintptr(fd), "test")
		_, writeErr := f.Write(text)
		errs = append(errs, err, writeErr)
		return f
	}
	common := holding(fmt.Append(nil, len(infos)))
	var files [][]*os.File
	for _, info := range infos {
		files = append(files, []*os.File{common, holding(info)})
	}
	return files, errors.Join(errs...)
}

// join meets, and checks the files against what echo should have sent.
func join(ctx context.Context, cfg Config) error {
	files, err := Meet(ctx, cfg, echo)
	if err != nil {
		return err
	}
	defer closeFiles(files)
	var got []string
	for _, f := range files {
		text, err := io.ReadAll(io.NewSectionReader(f, 0, MaxInfo))
		if err != nil {
			return err
		}
		if flags, _ := unix.FcntlInt(f.Fd(), unix.F_GETFD, 0); flags != unix.FD_CLOEXEC {
			return fmt.Errorf("descriptor flags are %d, want close-on-exec", flags)
		}
		got = append(got, string(text))
	}
	if want := []string{fmt.Sprint(cfg.Size), string(cfg.Info)}; !slices.Equal(got, want) {
		return fmt.Errorf("files hold %q, want %q", got, want)
	}
	return nil
}

func start(ctx context.Context, cfg Config) <-chan error {
	done := make(chan error, 1)
	go func() { done <- join(ctx, cfg) }()
	return done
}

// joinAll runs every rank as a goroutine, for some rounds under one name.
func joinAll(t *testing.T, cfg Config, rounds int) {
	t.Helper()
	ctx := within(t, patience)
	var wg sync.WaitGroup
	for rank := range cfg.Size {
		wg.Go(func() {
			for round := range rounds {
				c := cfg.as(rank)
				c.Info = fmt.Append(c.Info, round)
				if err := join(ctx, c); err != nil {
					t.Errorf("rank %d, round %d: %v", rank, round, err)
					return
				}
			}
		})
	}
	wg.Wait()
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for ctx := within(t, patience); !ok(); {
		if !sleep(ctx, time.Millisecond) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// connect returns a connection to the job's server, once there is one.
func connect(t *testing.T, cfg Config) (c *socket) {
	t.Helper()
	addr, err := resolve(cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer addr.dir.Close()
	eventually(t, "a server", func() bool {
		c, err = addr.dial()
		return err == nil
	})
	t.Cleanup(c.close)
	return c
}

// watch arrives as cfg.Rank and returns once just the given ranks are absent.
func watch(t *testing.T, cfg Config, absent ...int) *socket {
	t.Helper()
	c := connect(t, cfg)
	err := errors.Join(c.file.SetReadDeadline(time.Now().Add(patience)), c.send(message{verb: hello, rank: cfg.Rank, size: cfg.Size}))
	for err == nil {
		var m message
		if m, _, err = c.receive(); err == nil && m.verb == roster && slices.Equal(m.absent, absent) {
			return c
		}
		err = errors.Join(err, c.send(message{verb: more}))
	}
	t.Fatal(err)
	return nil
}

func wantError(t *testing.T, err error, kind Kind, ranks []int, text string) {
	t.Helper()
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Kind != kind || !slices.Equal(e.Ranks, ranks) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %#v (%[1]v), want kind %d, ranks %v and %q", err, kind, ranks, text)
	}
}

func TestNameIsReusableAtOnceWithoutLeaks(t *testing.T) {
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		if err != nil {
			t.Fatal(err)
		}
		return len(entries)
	}
	bothAddresses(t, 4, func(t *testing.T, cfg Config) {
		joinAll(t, cfg, 1) // starts the poller
		fds, goroutines := descriptors(), runtime.NumGoroutine()
		joinAll(t, cfg, 50)
		ctx := within(t, 20*time.Millisecond)
		if a, b := start(ctx, cfg.as(0)), start(ctx, cfg.as(1)); <-a == nil || <-b == nil {
			t.Error("half of the ranks met")
		}
		if now := descriptors(); now > fds {
			t.Errorf("%d descriptors became %d", fds, now)
		}
		eventually(t, "goroutines to end", func() bool { return runtime.NumGoroutine() <= goroutines })
		if left, _ := os.ReadDir(cfg.Dir); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
}

func TestSizes(t *testing.T) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	for _, size := range []int{1, 2, 9, 512} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			if limit.Cur < uint64(6*size) {
				t.Skipf("ulimit -n is %d, too low for all ranks in one process", limit.Cur)
			}
			joinAll(t, job(t, size), 1)
		})
	}
}

func TestDirIsLongMissingOrStale(t *testing.T) {
	cfg := job(t, 3)
	cfg.Dir = filepath.Join(t.TempDir(), strings.Repeat("long", 40), "new")
	joinAll(t, cfg, 2)
	for _, suffix := range []string{".sock", ".lock"} {
		if err := os.WriteFile(filepath.Join(cfg.Dir, baseName(os.Geteuid(), cfg.Name)+suffix), []byte("junk"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	joinAll(t, cfg, 1)
}

func TestBadConfig(t *testing.T) {
	for want, cfg := range map[string]Config{
		"1025 bytes":    {Size: 2, Info: make([]byte, MaxInfo+1)},
		"not a directo": {Size: 2, Dir: os.Args[0] + "/sub"},
	} {
		if err := join(within(t, patience), cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
