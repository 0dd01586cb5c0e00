//go:build amd64 || arm64

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/testkit/ranktest"
	"github.com/huddle/huddle/internal/testkit/testexec"
	"github.com/huddle/huddle/internal/testkit/tracefile"
)

func barrierAndDie(ctx context.Context, c *collective.Comm) error {
	_ = c.Barrier(ctx) // Either way, it is in the trace.
	return syscall.Kill(os.Getpid(), syscall.SIGKILL)
}

func expectBarriers(t *testing.T, processes map[int]*tracefile.Process, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		if p := processes[pid]; len(processes) != len(pids) || p == nil || len(p.Calls) != 1 || p.Calls[0].Op != "barrier" {
			t.Fatalf("process %d of %d is %+v", pid, len(processes), p)
		}
	}
}

func TestRunTracesEveryAttempt(t *testing.T) {
	t.Parallel()
	if os.Getenv("HUDDLE_RESTART") != "" {
		c, err := collective.JoinEnv(t.Context())
		if err == nil {
			err = barrierAndDie(t.Context(), c)
		}
		t.Fatal(err)
	}
	rank := testexec.Command(t.Context(), nil, "-test.run=^"+t.Name()+"$").Args
	cmd := huddle(t, append([]string{"run", "-n", "2", "-restarts", "1", "-trace", "t.json", "env", "HUDDLE_TEST_MAIN="}, rank...)...)
	begin(t, cmd)().expect(t, 128+int(syscall.SIGKILL))
	processes := tracefile.Read(t, filepath.Join(cmd.Dir, "t.json"))
	expectBarriers(t, processes, 0, 1, 1000, 1001)
	if a, b := processes[1].Name, processes[1001].Name; a == b || !strings.HasPrefix(b, "rank 1 of ") {
		t.Errorf("the attempts are named %q and %q", a, b)
	}
	if files, err := os.ReadDir(cmd.Dir); len(files) != 1 {
		t.Errorf("want the trace alone, got %v (%v)", files, err)
	}
	begin(t, huddle(t, "run", "-n", "1", "-trace", "no/such.json", "true"))().expect(t, 1, "cannot write the trace", "no/such.json")
}

func TestTraceMergesTheLogsOfKilledRanks(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "t.json")
	traced := func(r *ranktest.Rank) { r.Env = append(r.Env, "HUDDLE_TRACE="+path) }
	for _, r := range ranktest.Start(t, 2, traced, ranktest.Joined(barrierAndDie)) {
		_ = r.Wait() // It was killed.
	}
	o := begin(t, huddle(t, "trace", path+".logs"))()
	o.expect(t, 0)
	if err := os.WriteFile(path, []byte(o.stdout), 0o666); err != nil {
		t.Fatal(err)
	}
	expectBarriers(t, tracefile.Read(t, path), 0, 1)
	begin(t, huddle(t, "trace", filepath.Dir(path)))().expect(t, 1, "holds no logs")
}

func TestTraceHasEveryGroupUnderTheRanksOfTheJob(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "t.json")
	traced := func(r *ranktest.Rank) { r.Env = append(r.Env, "HUDDLE_TRACE="+path) }
	for _, r := range ranktest.Start(t, 4, traced, ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
		row, column, err := mesh(ctx, c)
		if err != nil {
			return err
		}
		err = errors.Join(row.Barrier(ctx), row.Close(), c.Barrier(ctx), c.Close())
		return errors.Join(err, collective.Send(ctx, column, []byte{1}, column.Rank(), 0), column.Close())
	})) {
		if err := r.Wait(); err != nil {
			t.Fatal(err)
		}
	}
	processes := tracefile.Read(t, path)
	for rank := range 4 {
		var got []string
		for _, c := range processes[rank].Calls {
			got = append(got, c.Text)
		}
		want := []string{"split", "split", "barrier", "barrier", fmt.Sprintf("send to rank %d with tag 0", rank)}
		if len(processes) != 4 || !slices.Equal(got, want) {
			t.Fatalf("rank %d of %d made the calls %q, want %q", rank, len(processes), got, want)
		}
	}
	for rank := range 4 {
		row := func(rank int) int { return processes[rank].Calls[2].Group }
		if row(rank) != row(rank^1) || row(rank) == row(rank^2) || row(rank) == 0 {
			t.Errorf("rank %d's row is group %d, its neighbour's %d, and the other %d", rank, row(rank), row(rank^1), row(rank^2))
		}
	}
}
