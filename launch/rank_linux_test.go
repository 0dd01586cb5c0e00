//go:build amd64 || arm64

package launch_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/testkit/testexec"
	"github.com/huddle/huddle/launch"
)

// child runs one of programs from within a rank.
func child(ctx context.Context, name string, env ...string) error {
	cmd := testexec.Command(ctx, append(env, "HUDDLE_TEST_PROGRAM="+name))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

func init() {
	ranks := func(rank func(context.Context, *collective.Comm) error) func() {
		return func() { launch.Main(2, rank) }
	}
	programs["run a helper"] = ranks(func(ctx context.Context, _ *collective.Comm) error { return child(ctx, "sum") })
	programs["run a helper that joins"] = ranks(func(ctx context.Context, _ *collective.Comm) error { return child(ctx, "join") })
	programs["run a helper elsewhere"] = ranks(func(ctx context.Context, _ *collective.Comm) error { return child(ctx, "sum", "HUDDLE_DIR=elsewhere") })
	programs["run helpers too soon"] = func() {
		ctx, early := context.Background(), os.Environ()
		if os.Getenv("HUDDLE_RANK") != "" && (child(ctx, "join") == nil || child(ctx, "sum") == nil) {
			os.Exit(9)
		}
		launch.Main(2, func(ctx context.Context, c *collective.Comm) error {
			if child(ctx, "sum", early...) == nil {
				return errors.New("a helper with an early copy of the environment succeeded")
			}
			return sum(ctx, c)
		})
	}
	programs["join after failing to"] = func() {
		if os.Getenv("HUDDLE_RANK") != "" {
			ctx, cancel := context.WithCancel(context.Background())
			cancel()
			_, _ = collective.JoinEnv(ctx) // Main shows the error.
		}
		launch.MainWith(launch.Options{Size: 2, Min: 1}, sum)
	}
	programs["be a wrapper"] = func() {
		if os.Getenv("HUDDLE_RANK") == "" {
			launch.Main(2, sum)
		}
		if os.Getenv("HUDDLE_RANK") == "0" {
			argv := testexec.Argv()
			_ = os.Setenv("HUDDLE_TEST_PROGRAM", "sum") // The name is valid.
			panic(syscall.Exec(testexec.Command(context.Background(), nil).Path, argv, os.Environ()))
		}
		if child(context.Background(), "sum", "HUDDLE_JOINED=") != nil {
			os.Exit(1)
		}
		os.Exit(0)
	}
	programs["join"] = func() {
		if c, err := collective.JoinEnv(context.Background()); err != nil || sum(context.Background(), c) != nil {
			os.Exit(1)
		}
		os.Exit(0)
	}
	programs["start ranks by hand"] = ranks(func(ctx context.Context, _ *collective.Comm) error {
		var wg sync.WaitGroup
		errs := make([]error, 2)
		for r := range errs {
			wg.Go(func() {
				errs[r] = child(ctx, "sum", fmt.Sprint("HUDDLE_NAME=inner-", os.Getpid()), fmt.Sprint("HUDDLE_RANK=", r))
			})
		}
		wg.Wait()
		return errors.Join(errs...)
	})
	programs["launch under the same name"] = ranks(func(ctx context.Context, c *collective.Comm) error {
		if c.Rank() != 0 {
			return c.Barrier(ctx)
		}
		argv := testexec.Argv()
		opts := launch.Options{Size: 2, Name: os.Getenv("HUDDLE_NAME"), Env: []string{"HUDDLE_TEST_PROGRAM=sum"}}
		return errors.Join(launch.Run(ctx, opts, argv[0], argv[1:]...), c.Barrier(ctx))
	})
}

func TestOnlyTheProcessThatJoinedIsTheRank(t *testing.T) {
	one, two, three := []string{"0 of 1: 1 []\n"}, []string{"0 of 2: 3 []\n", "1 of 2: 3 []\n"}, []string{"0 of 3: 6 []\n", "1 of 3: 6 []\n", "2 of 3: 6 []\n"}
	for name, want := range map[string][]string{
		"run a helper":               slices.Repeat(three, 2),
		"run a helper that joins":    slices.Repeat(one, 2),
		"run a helper elsewhere":     slices.Repeat(three, 2),
		"be a wrapper":               two,
		"start ranks by hand":        slices.Repeat(two, 2),
		"launch under the same name": two,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			slices.Sort(want)
			if lines, stderr, status := program(t, name); status != 0 || !slices.Equal(lines, want) {
				t.Errorf("status %d, lines %q, want %q\n%s", status, lines, want, stderr)
			}
		})
	}
}

func TestAnEarlyHelperIsRefused(t *testing.T) {
	t.Parallel()
	lines, stderr, status := program(t, "run helpers too soon")
	if status != 0 || !slices.Equal(lines, []string{"0 of 2: 3 [arg]\n", "1 of 2: 3 [arg]\n"}) || strings.Count(stderr, "belongs to the program that started this one") != 4 {
		t.Errorf("status %d, lines %q\n%s", status, lines, stderr)
	}
}

func TestALauncherInsideAJobOfOneIsNotIgnored(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	opts := launch.Options{Size: 1, Env: []string{"HUDDLE_TEST_PROGRAM=sum", "GORACE=atexit_sleep_ms=0"}, Stdout: &out, Stderr: &out, TimeLimit: time.Minute}
	const script = `for r in 0 1; do RANK=$r LOCAL_RANK=$r WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 "$@" & done; wait`
	err := launch.Run(t.Context(), opts, "sh", append([]string{"-c", script, "sh"}, testexec.Argv()...)...)
	if err != nil || strings.Count(out.String(), "of 2: 3") != 2 {
		t.Errorf("error %v, output:\n%s", err, &out)
	}
}

func TestMainStartsItsOwnRanksUnlessItIsOne(t *testing.T) {
	const step = "SLURM_JOB_ID=9 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_GTIDS=0 "
	for name, c := range map[string]struct{ program, env string }{
		"in srun's shell":      {"sum", step + "SLURM_STEP_NUM_TASKS=1 SLURM_STEP_TASKS_PER_NODE=1 SLURM_PTY_PORT=4000"},
		"in a batch script":    {"sum", step + "SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=2 HUDDLE_TIMEOUT=10"},
		"as torchrun's helper": {"run a helper", "RANK=0 WORLD_SIZE=1 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 MASTER_PORT=1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if lines, stderr, status := program(t, c.program, strings.Fields(c.env)...); status != 0 || len(lines) != 3 {
				t.Errorf("status %d, lines %q\n%s", status, lines, stderr)
			}
		})
	}
}
