// Package ranktest runs a test's function on every rank of a job, as goroutines or
// as real processes.
//
// A process rank is the test binary started again, told to run only the current
// test. It follows the test as far as the call into this package, runs the function
// there and exits. So a test or subtest may start process ranks only once, and what
// it does before that must be cheap and the same each time.
package ranktest

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/testkit/testexec"
)

// Limit ends a job that has hung.
const Limit = 3 * time.Minute

const testVar = "HUDDLE_TEST_RANK_OF"

// A Func is what each rank runs.
type Func = func(context.Context, *collective.Comm) error

// Each runs f in two subtests: on goroutine ranks and on process ranks.
func Each(t *testing.T, size int, f Func) {
	t.Helper()
	t.Run("goroutines", func(t *testing.T) { Goroutines(t, size, f) })
	t.Run("processes", func(t *testing.T) { Processes(t, size, f) })
}

// Goroutines fails t unless f succeeds on all of size goroutine ranks.
func Goroutines(t *testing.T, size int, f Func) {
	t.Helper()
	ctx, cancel := hangGuard(Limit)
	defer cancel()
	if err := collective.Run(ctx, size, f); err != nil {
		t.Fatal(err)
	}
}

// Processes fails t unless f succeeds on all of size process ranks.
func Processes(t *testing.T, size int, f Func) {
	t.Helper()
	for _, r := range Start(t, size, nil, Joined(f)) {
		r.Check(t)
	}
}

// hangGuard returns a context that ends after limit but has no deadline, which
// would replace a Comm's timeout.
func hangGuard(limit time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	timer := time.AfterFunc(limit, func() { cancel(fmt.Errorf("the test has hung for %v", limit)) })
	return ctx, func() { timer.Stop(); cancel(nil) }
}

// Joined returns a main function for [Start] that joins, runs f and closes.
func Joined(f Func) func(context.Context, collective.Config) error {
	return func(ctx context.Context, cfg collective.Config) error {
		c, err := collective.Join(ctx, cfg)
		if err != nil {
			return err
		}
		defer c.Close()
		return f(ctx, c)
	}
}

// A Rank is a running process.
type Rank struct {
	*exec.Cmd
	Name   string // of the job
	Number int
	output bytes.Buffer // unless prepare redirects it
}

// Check waits for r, and fails t with r's output unless it succeeded.
func (r *Rank) Check(t *testing.T) {
	t.Helper()
	if err := r.Wait(); err != nil {
		t.Errorf("rank %d: %v\n%s", r.Number, err, &r.output)
	} else if r.Stdout == &r.output && !strings.Contains(r.Output(), finished) {
		t.Errorf("rank %d exited without finishing its function\n%s", r.Number, &r.output)
	}
}

// Output returns what r printed. Call it after r has been waited for.
func (r *Rank) Output() string { return r.output.String() }

// IsRank reports whether this process was started by [Start].
func IsRank() bool { return os.Getenv(testVar) != "" }

// Start starts size processes that each run main with their own Config, and exit
// with status 0 if it returns nil. prepare, if not nil, may change a command before
// it starts. Any that are left when the test ends are killed.
func Start(t *testing.T, size int, prepare func(*Rank), main func(context.Context, collective.Config) error) []*Rank {
	t.Helper()
	return StartFor(t, Limit, size, prepare, main)
}

// StartFor is [Start] for a job that may take longer than [Limit].
func StartFor(t *testing.T, limit time.Duration, size int, prepare func(*Rank), main func(context.Context, collective.Config) error) []*Rank {
	t.Helper()
	if !job.Processes {
		t.Skip("this system has no process ranks")
	}
	if IsRank() {
		runRank(t, limit, main)
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit+10*time.Second)
	t.Cleanup(cancel)
	name := "test-" + rand.Text()[:12]
	args := append(testexec.Only(t), "-test.short="+strconv.FormatBool(testing.Short()))
	temp := t.TempDir() // A rank exits, or is killed, without cleaning up after its part of the test.
	ranks := make([]*Rank, size)
	for i := range ranks {
		env := []string{testVar + "=" + t.Name(), "HUDDLE_NAME=" + name, "HUDDLE_RANK=" + strconv.Itoa(i), "HUDDLE_SIZE=" + strconv.Itoa(size)}
		env = append(env, "TMPDIR="+temp, "GOTMPDIR="+temp)
		r := &Rank{Cmd: testexec.Command(ctx, env, args...), Name: name, Number: i}
		r.Stdout, r.Stderr = &r.output, &r.output
		if prepare != nil {
			prepare(r)
		}
		if err := r.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			if r.ProcessState == nil {
				_ = r.Process.Kill() // It may have exited already.
				_ = r.Wait()
			}
		})
		ranks[i] = r
	}
	return ranks
}

// finished is what a rank prints when main has succeeded.
const finished = "ranktest: finished"

func runRank(t *testing.T, limit time.Duration, main func(context.Context, collective.Config) error) {
	ctx, cancel := hangGuard(limit)
	cfg, err := collective.ConfigFromEnv()
	if err == nil {
		err = main(ctx, cfg)
	}
	cancel()
	if err != nil || t.Failed() {
		t.Fatal(err)
	}
	fmt.Println(finished)
	os.Exit(0)
}
