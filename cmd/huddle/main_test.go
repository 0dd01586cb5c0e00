package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/huddle/huddle/internal/testkit/testexec"
)

// TestMain lets this binary stand in for huddle.
func TestMain(m *testing.M) {
	testexec.OverlapSleeps()
	if os.Getenv("HUDDLE_TEST_MAIN") != "" {
		main()
	}
	os.Exit(m.Run())
}

// huddle returns a command that runs huddle in a new directory.
func huddle(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := testexec.Command(ctx, []string{"HUDDLE_TEST_MAIN=1", "GOMAXPROCS="}, args...)
	cmd.Dir = t.TempDir()
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// outcome is what a finished command left.
type outcome struct {
	stdout, stderr string
	status         int
}

// begin starts cmd and returns a function that waits for it.
func begin(t *testing.T, cmd *exec.Cmd) (wait func() outcome) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if cmd.Stdout == nil {
		cmd.Stdout = &stdout
	}
	cmd.Stderr = &stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return func() outcome {
		_ = cmd.Wait() // the status is returned
		return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	}
}

// expect checks the exit status, and that each phrase was printed.
func (o outcome) expect(t *testing.T, status int, phrases ...string) {
	t.Helper()
	all := o.stdout + o.stderr
	if o.status != status {
		t.Errorf("status %d, want %d; output:\n%.2000s", o.status, status, all)
	}
	for _, phrase := range phrases {
		if !strings.Contains(all, phrase) {
			t.Errorf("no %q in the output:\n%.2000s", phrase, all)
		}
	}
}

func TestCommandLine(t *testing.T) {
	for _, c := range []struct {
		args   string
		status int
		says   string
	}{
		{"", 2, "doctor"},
		{"help", 0, "doctor"},
		{"dance", 2, `no command "dance"`},
		{"run -h", 0, "Examples:"},
		{"help run", 0, "-restarts N"},
		{"run -n 2", 2, "name a program"},
		{"run true -n 2", 2, "how many ranks"},
		{"run -np 2 true", 2, "there is no flag -np; give the number of ranks as -n N"},
		{"run -bind --nproc-per-node=2 true", 2, "no flag -nproc-per-node; give the number of ranks as -n N"},
		{"run --nproc_per_node 2 true", 2, "as -n N"},
		{"run -n2 true", 2, "as -n N"},
		{"run -n 2 -nope true", 2, "not defined: -nope\n"},
		{"run -n 513 true", 2, "from 1 to 512"},
		{"run -n 2 -min 3 true", 2, "minimum of 3"},
		{"run -n 2 -restarts -1 true", 2, "negative"},
		{"run -n 2 -show 1-2 true", 2, "cannot show rank 2"},
		{"run -n 2 -show 3-1 true", 2, "neither a rank nor a range"},
		{"run -n 2 -grace soon true", 2, "-grace"},
		{"doctor now", 2, "no arguments"},
	} {
		t.Run(c.args, func(t *testing.T) {
			t.Parallel()
			begin(t, huddle(t, strings.Fields(c.args)...))().expect(t, c.status, c.says)
		})
	}
}
