// Package mpirun runs a test binary as the ranks of a real MPI job, held to TCP on
// the loopback interface.
package mpirun

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"
)

const (
	limit = 3 * time.Minute  // ends a job that has hung
	grace = 10 * time.Second // for the launcher to stop its ranks
)

// Run runs size copies of this binary with env added to their environment, and
// returns all that they and the launcher printed. It fails tb if MPI is not installed.
func Run(tb testing.TB, size int, env []string, args ...string) (string, error) {
	tb.Helper()
	launcher, err := exec.LookPath(debianName)
	if err != nil {
		launcher, err = exec.LookPath("mpirun")
	}
	if err != nil {
		tb.Fatalf("these tests need MPI's launcher: %v", err)
	}
	self, err := os.Executable()
	if err != nil {
		tb.Fatal(err)
	}
	// The job must end before the test binary's own timeout, which would leave it running.
	end := time.Now().Add(limit)
	if t, ok := tb.(*testing.T); ok {
		if deadline, ok := t.Deadline(); ok && deadline.Before(end.Add(grace)) {
			end = deadline.Add(-grace)
		}
	}
	ctx, cancel := context.WithDeadline(tb.Context(), end)
	defer cancel()
	cmd := exec.CommandContext(ctx, launcher, slices.Concat(flags, []string{"-n", strconv.Itoa(size), self}, args)...)
	// SIGTERM lets the launcher take its ranks with it.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, grace
	cmd.Env = slices.Concat(os.Environ(), settings, env)
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	err = isolated(cmd.Run)
	return out.String(), err
}
