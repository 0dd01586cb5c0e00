//go:build amd64 || arm64

package launch_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/machine/host"
	"github.com/huddle/huddle/internal/testkit/testexec"
	"github.com/huddle/huddle/launch"
)

// programs are what this binary does when HUDDLE_TEST_PROGRAM names one.
var programs = map[string]func(){
	"sum":   func() { launch.Main(3, sum) },
	"empty": func() { launch.Main(0, sum) },
	"error": failing(func(*collective.Comm) error { return errors.New("out of cheese") }),
	"panic": failing(func(*collective.Comm) error { panic("out of cheese") }),
	"leave, then exit 7": failing(func(c *collective.Comm) error {
		c.Close()
		time.Sleep(50 * time.Millisecond)
		os.Exit(7)
		return nil
	}),
	"leave, then error": failing(func(c *collective.Comm) error {
		c.Close()
		time.Sleep(50 * time.Millisecond)
		return errors.New("out of cheese")
	}),
	"abort, then error": failing(func(c *collective.Comm) error {
		c.Abort(errors.New("stop"))
		time.Sleep(50 * time.Millisecond)
		return errors.New("out of cheese")
	}),
	"background error": lastToExit(func(ctx context.Context, c *collective.Comm) error {
		if c.Rank() == 1 {
			c.Start(ctx, func(context.Context, *collective.Comm) error { return errors.New("out of cheese") })
		}
		return c.Barrier(ctx)
	}),
	"bad argument": lastToExit(func(ctx context.Context, c *collective.Comm) error {
		return collective.Broadcast(ctx, c, []int{0}, c.Rank()%2*9)
	}),
	"goroutines": func() {
		launch.MainOnGoroutines(3, func(ctx context.Context, c *collective.Comm) error {
			if name := os.Getenv("HUDDLE_NAME"); name != "" {
				return fmt.Errorf("this is a process of job %s", name)
			}
			return sum(ctx, c)
		})
	},
	"goroutine error": func() {
		launch.MainOnGoroutines(3, failingRank(func(*collective.Comm) error { return errors.New("out of cheese") }))
	},
	"no goroutines": func() { launch.MainOnGoroutines(0, sum) },
	"exit 0 before joining": func() {
		if os.Getenv("HUDDLE_RANK") == "1" {
			os.Exit(0)
		}
		launch.Main(3, sum)
	},
	"join once too often": func() {
		if os.Getenv("HUDDLE_RANK") == "0" {
			joinAndLeave()
		}
		launch.Main(2, func(context.Context, *collective.Comm) error { return nil })
	},
	"join twice": func() {
		if os.Getenv("HUDDLE_RANK") != "" {
			joinAndLeave()
		}
		launch.Main(3, sum)
	},
	"orphan in Join": func() {
		if os.Getenv("HUDDLE_RANK") == "0" { // its wrapper dies, and it outlasts the SIGTERM that follows
			signal.Ignore(syscall.SIGTERM)
			go func() { _, _ = collective.JoinEnv(context.Background()) }() // never returns
			_ = syscall.Kill(os.Getppid(), syscall.SIGKILL)                 // cannot fail
		}
		dying(func() { time.Sleep(500 * time.Millisecond) })()
	},
	"die before joining": dying(func() {}),
	"die while joining": dying(func() {
		go func() { _, _ = collective.JoinEnv(context.Background()) }() // never returns
		time.Sleep(100 * time.Millisecond)
	}),
}

func TestMain(m *testing.M) {
	testexec.OverlapSleeps()
	if name := os.Getenv("HUDDLE_TEST_PROGRAM"); name != "" {
		programs[name]()
	}
	os.Exit(m.Run())
}

func sum(ctx context.Context, c *collective.Comm) error {
	total := []int{c.Origin(c.Rank()) + 1}
	if err := collective.AllReduce(ctx, c, total, collective.Sum); err != nil {
		return err
	}
	fmt.Printf("%d of %d: %d %v\n", c.Rank(), c.Size(), total[0], os.Args[1:])
	return nil
}

// failing returns a program whose rank 1 calls fail while the others wait for it.
func failing(fail func(*collective.Comm) error) func() {
	return func() { launch.Main(3, failingRank(fail)) }
}

func failingRank(fail func(*collective.Comm) error) func(context.Context, *collective.Comm) error {
	return func(ctx context.Context, c *collective.Comm) error {
		if c.Rank() == 1 {
			return fail(c)
		}
		return c.Barrier(ctx)
	}
}

// lastToExit returns a program whose rank 1 returns only once the process of rank 0
// has ended.
func lastToExit(rank func(context.Context, *collective.Comm) error) func() {
	return func() {
		launch.Main(3, func(ctx context.Context, c *collective.Comm) error {
			pid := []int{os.Getpid()}
			if err := collective.Broadcast(ctx, c, pid, 0); err != nil {
				return err
			}
			err := rank(ctx, c)
			for c.Rank() == 1 && syscall.Kill(pid[0], 0) == nil {
				time.Sleep(10 * time.Millisecond)
			}
			return err
		})
	}
}

func joinAndLeave() {
	c, err := collective.JoinEnv(context.Background())
	if err != nil {
		panic(err)
	}
	c.Close()
}

// dying returns a program whose rank 0 is killed after calling before, and whose
// other ranks carry on.
func dying(before func()) func() {
	return func() {
		switch os.Getenv("HUDDLE_RANK") {
		case "0":
			before()
			_ = os.WriteFile("dead", nil, 0o666)           // else the test times out
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL) // cannot fail
			time.Sleep(time.Hour)
		case "2": // is late, so the job cannot meet while rank 0 lives
			for _, err := os.Stat("dead"); err != nil; _, err = os.Stat("dead") {
				time.Sleep(10 * time.Millisecond)
			}
			time.Sleep(100 * time.Millisecond)
		}
		launch.MainWith(launch.Options{Size: 3, Min: 2}, func(ctx context.Context, c *collective.Comm) error {
			if err := c.Barrier(ctx); !errors.Is(err, collective.ErrPeerLost) {
				return fmt.Errorf("the barrier gave %w", err)
			}
			c, err := c.Shrink(ctx)
			if err != nil {
				return err
			}
			return sum(ctx, c)
		})
	}
}

// program runs one of programs, and returns its sorted lines of output.
func program(t *testing.T, name string, env ...string) (lines []string, stderr string, status int) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := testexec.Command(ctx, append(env, "HUDDLE_TEST_PROGRAM="+name), "arg")
	var errs bytes.Buffer
	cmd.Dir, cmd.Stderr = t.TempDir(), &errs
	out, _ := cmd.Output() // the status is returned
	return slices.Sorted(strings.Lines(string(out))), errs.String(), cmd.ProcessState.ExitCode()
}

func TestMainSucceeds(t *testing.T) {
	survivors := []string{"0 of 2: 5 [arg]\n", "1 of 2: 5 [arg]\n"}
	three := []string{"0 of 3: 6 [arg]\n", "1 of 3: 6 [arg]\n", "2 of 3: 6 [arg]\n"}
	alone := []string{"0 of 1: 1 [arg]\n"}
	for name, c := range map[string]struct {
		program   string
		env, want []string
	}{
		"by itself":          {"sum", nil, three},
		"goroutines":         {"goroutines", nil, three},
		"join twice":         {"join twice", nil, three},
		"under huddle":       {"sum", []string{"HUDDLE_NAME=main", "HUDDLE_RANK=0", "HUDDLE_SIZE=1"}, alone},
		"under torchrun":     {"sum", []string{"RANK=0", "WORLD_SIZE=1", "LOCAL_RANK=0", "LOCAL_WORLD_SIZE=1", "MASTER_ADDR=localhost", "MASTER_PORT=1", "TORCHELASTIC_RUN_ID=main"}, alone},
		"die before joining": {"die before joining", nil, survivors},
		"die while joining":  {"die while joining", nil, survivors},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if lines, stderr, status := program(t, c.program, c.env...); status != 0 || !slices.Equal(lines, c.want) {
				t.Errorf("status %d, lines %q, want %q\n%s", status, lines, c.want, stderr)
			}
		})
	}
}

func TestMainFails(t *testing.T) {
	for _, c := range []struct {
		program string
		env     []string
		status  int
		says    []string
	}{
		{"empty", nil, 2, []string{"cannot run 0 ranks"}},
		{"no goroutines", nil, 2, []string{"cannot run 0 ranks"}},
		{"sum", []string{"HUDDLE_RANK=0"}, 1, []string{"HUDDLE_SIZE"}},
		{"sum", []string{"HOROVOD_RANK=1", "HOROVOD_SIZE=2"}, 1, []string{"HOROVOD_RANK and HOROVOD_SIZE"}},
		{"sum", []string{"LOCAL_RANK=1", "WORLD_SIZE=2"}, 1, []string{"LOCAL_RANK and WORLD_SIZE"}},
		{"join after failing to", nil, 1, []string{"context canceled"}},
		{"error", nil, 1, []string{"rank 1: out of cheese", "launch: rank 1 exited with status 1"}},
		{"goroutine error", nil, 1, []string{"out of cheese"}},
		{"exit 0 before joining", nil, 1, []string{"rank 1 has ended without joining"}},
		{"join once too often", nil, 1, []string{"rank 1 has ended without joining"}},
		{"panic", nil, 2, []string{"panic: out of cheese", "launch: rank 1 exited with status 2"}},
		{"leave, then exit 7", nil, 7, []string{"launch: rank 1 exited with status 7"}},
		{"leave, then error", nil, 1, []string{"rank 1: out of cheese", "launch: rank 1 exited"}},
		{"background error", nil, 1, []string{"aborted by rank 1", "launch: rank 1 exited"}},
		{"bad argument", nil, 1, []string{"rank 1 has an invalid argument", "launch: rank 1 exited"}},
		{"abort, then error", nil, 1, []string{"rank 1: out of cheese", "launch: rank 1 exited"}},
	} {
		t.Run(c.program, func(t *testing.T) {
			t.Parallel()
			_, stderr, status := program(t, c.program, c.env...)
			if status != c.status || slices.ContainsFunc(c.says, func(s string) bool { return !strings.Contains(stderr, s) }) {
				t.Errorf("status %d, want %d and %q in:\n%s", status, c.status, c.says, stderr)
			}
		})
	}
}

func TestRunReturnsTheFailure(t *testing.T) {
	var out bytes.Buffer
	opts := launch.Options{Size: 2, Env: []string{"WORD=hello"}, Stdout: &out, Stderr: &out, Prefix: true, Show: []int{1}}
	err := launch.Run(t.Context(), opts, "sh", "-c", `echo $WORD; exit $((HUDDLE_RANK * 7))`)
	if failure, ok := errors.AsType[*launch.Error](err); !ok || failure.Rank != 1 || failure.Status != 7 || out.String() != "[1] hello\n" {
		t.Errorf("error %#v, output %q", err, out.String())
	}
}

// run runs one of programs under Run, and returns all its output.
func run(t *testing.T, opts launch.Options, name string) (string, error) {
	var out bytes.Buffer
	opts.Env = append(opts.Env, "HUDDLE_TEST_PROGRAM="+name, "GORACE=atexit_sleep_ms=0")
	opts.Stdout, opts.Stderr, opts.TimeLimit = &out, &out, 30*time.Second
	argv := testexec.Argv()
	err := launch.Run(t.Context(), opts, argv[0], argv[1:]...)
	return out.String(), err
}

func TestFailingRankIsNamedOnce(t *testing.T) {
	for prefix, want := range map[bool]string{false: "rank 1: out of cheese\n", true: "[1] out of cheese\n"} {
		out, err := run(t, launch.Options{Size: 2, Prefix: prefix}, "error")
		if err == nil || !slices.Contains(slices.Collect(strings.Lines(out)), want) {
			t.Errorf("error %v, and no line %q in:\n%s", err, want, out)
		}
	}
}

func TestSpacesAroundTheNameHideNoLoss(t *testing.T) {
	out, err := run(t, launch.Options{Size: 2, Name: fmt.Sprintf(" spaced %d ", os.Getpid())}, "exit 0 before joining")
	if !strings.Contains(out, "rank 1 has ended without joining") {
		t.Errorf("error %v, output:\n%s", err, out)
	}
}

func TestEnvCanUnsetGOMAXPROCS(t *testing.T) {
	t.Setenv("GOMAXPROCS", "999")
	var out bytes.Buffer
	opts := launch.Options{Size: 1, Env: []string{"GOMAXPROCS="}, Stdout: &out}
	err := launch.Run(t.Context(), opts, "sh", "-c", "echo $GOMAXPROCS")
	if want := fmt.Sprintln(max(2, host.ReadCPUs().Usable())); err != nil || out.String() != want {
		t.Errorf("error %v, output %q, want %q", err, &out, want)
	}
}

func TestRunStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	for range 2 { // while the job runs, and before it starts
		if err := launch.Run(ctx, launch.Options{Size: 2, Restarts: 3}, "sleep", "600"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	}
}

func TestRankIsLostOnlyOnceWhollyGone(t *testing.T) {
	var out bytes.Buffer
	env := []string{"HUDDLE_TEST_PROGRAM=orphan in Join", "GORACE=atexit_sleep_ms=0"}
	opts := launch.Options{Size: 3, Min: 2, Env: env, Stdout: &out, Stderr: &out, TimeLimit: time.Minute}
	args := append([]string{"-c", `cd "$0" && "$@"; exit`, t.TempDir()}, testexec.Argv()...)
	if err := launch.Run(t.Context(), opts, "sh", args...); err != nil || strings.Count(out.String(), "of 2: 5") != 2 {
		t.Errorf("error %v, output:\n%s", err, &out)
	}
}
