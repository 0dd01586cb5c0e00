//go:build amd64 || arm64

package main

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/huddle/huddle/internal/machine/race"
	"github.com/huddle/huddle/internal/testkit/testexec"
	"github.com/huddle/huddle/launch"
)

var (
	asMain = []string{"HUDDLE_TEST_MAIN=1", "GORACE=atexit_sleep_ms=0"}
	slow   = race.Enabled || testexec.Emulator() != ""
	ending = regexp.MustCompile(`weight checksum (\w{16}), identical on all (\d+) ranks\n(?:\[\d\] )?test accuracy (\d+\.\d)%\n$`)
)

func example(t *testing.T, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	out, err := testexec.Command(ctx, asMain, args...).CombinedOutput()
	return string(out), err
}

// result reads the last lines of a run that should have succeeded.
func result(t *testing.T, out string, err error) (checksum string, ranks int, accuracy float64) {
	t.Helper()
	match := ending.FindStringSubmatch(out)
	if err != nil || match == nil {
		t.Fatalf("error %v, output:\n%s", err, out)
	}
	ranks, _ = strconv.Atoi(match[2]) // the pattern admits only numbers
	accuracy, _ = strconv.ParseFloat(match[3], 64)
	return match[1], ranks, accuracy
}

func TestAccuracy(t *testing.T) {
	testexec.NeedLong(t)
	if slow {
		t.Skip("a full run takes too long under the race detector or an emulator")
	}
	out, err := example(t)
	if _, ranks, accuracy := result(t, out, err); ranks != 2 || accuracy < 78 || !strings.Contains(out, "\ntest accuracy") {
		t.Errorf("want 78%% on 2 ranks, with no prefix:\n%s", out)
	}
}

func TestRunsRepeat(t *testing.T) {
	checksum := func(steps string) string {
		out, err := example(t, "-n", "3", "-steps", steps)
		sum, _, _ := result(t, out, err)
		return sum
	}
	if a, b, shorter := checksum("2"), checksum("2"), checksum("1"); a != b || a == shorter {
		t.Errorf("checksums %s and %s, and %s for a shorter run", a, b, shorter)
	}
}

func TestMissingData(t *testing.T) {
	if out, err := example(t, "-data", t.TempDir()); err == nil || strings.Count(out, "train-images-idx3-ubyte") != 1 {
		t.Errorf("want the missing file named once; error %v, output:\n%s", err, out)
	}
}

// killer collects a job's output, and kills a rank at the first sign of progress.
type killer struct {
	bytes.Buffer
	victim int
	done   bool
}

func (k *killer) Write(lines []byte) (int, error) {
	k.Buffer.Write(lines)
	_, rest, known := strings.Cut(k.String(), fmt.Sprintf("[%d] pid ", k.victim))
	if k.done || !known || !strings.Contains(k.String(), "loss") {
		return len(lines), nil
	}
	k.done = true
	var pid int
	if _, err := fmt.Sscan(rest, &pid); err != nil {
		return 0, err
	}
	return len(lines), syscall.Kill(pid, syscall.SIGKILL)
}

func TestSurvivesAKill(t *testing.T) {
	steps, floor := "100", 70.0
	if slow {
		steps, floor = "10", 30
	}
	for _, victim := range []int{0, 2} {
		out := &killer{victim: victim}
		var notices bytes.Buffer
		env := append([]string{"HUDDLE_TEST_VICTIM=" + strconv.Itoa(victim)}, asMain...)
		opts := launch.Options{Size: 3, Min: 2, Env: env, Prefix: true, Stdout: out, Stderr: &notices, TimeLimit: time.Minute}
		args := append([]string{"-c", `echo pid $$; exec "$@"`, "sh"}, testexec.Argv("-steps", steps)...)
		err := launch.Run(t.Context(), opts, "sh", args...)
		t.Log(notices.String())
		if _, ranks, accuracy := result(t, out.String(), err); ranks != 2 || accuracy < floor {
			t.Errorf("after killing rank %d:\n%s", victim, out)
		}
	}
}
