// Package testexec lets a test start its own binary again, natively or under
// the emulator that is running it. It also has the settings of a test run.
package testexec

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/huddle/huddle/internal/run/self"
)

// Emulator returns the program named by HUDDLE_TEST_EXEC, which runs foreign
// test binaries, or "" when the tests run natively.
func Emulator() string { return os.Getenv("HUDDLE_TEST_EXEC") }

// Long reports whether HUDDLE_TEST_LONG asks for the tests that take seconds each, as it does in CI.
func Long() bool { return os.Getenv("HUDDLE_TEST_LONG") == "1" }

// NeedLong skips a test unless [Long] is true.
func NeedLong(t *testing.T) {
	t.Helper()
	if !Long() {
		t.Skip("this test is long; set HUDDLE_TEST_LONG=1 to run it")
	}
}

// OverlapSleeps lets more parallel tests run at once than a small machine has CPUs, unless
// -parallel says otherwise. Call it from TestMain where the tests mostly wait.
func OverlapSleeps() {
	_ = flag.Set("test.parallel", strconv.Itoa(max(runtime.GOMAXPROCS(0), 6))) // The flag exists, and takes a number.
}

func init() { self.Emulator = Emulator() }

// Argv returns the command line that runs this binary with args.
func Argv(args ...string) []string { return self.Argv(args...) }

// Only returns the flags that make a test binary run tb and nothing else. A benchmark
// is run once.
func Only(tb testing.TB) []string {
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(tb.Name()), "/", "$/^") + "$"
	if _, ok := tb.(*testing.B); ok {
		return []string{"-test.run=^$", "-test.bench=" + pattern, "-test.benchtime=1x"}
	}
	return []string{"-test.run=" + pattern}
}

// Command returns a command that runs this binary with args, and with env
// added to its environment. It is killed when ctx ends.
func Command(ctx context.Context, env []string, args ...string) *exec.Cmd {
	argv := Argv(args...)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	// The race runtime would otherwise sleep for a second before each exit.
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	cmd.Env = append(cmd.Env, env...)
	return cmd
}
