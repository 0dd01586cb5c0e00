package mpi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/collective/tensor/backendtest"
	"github.com/huddle/huddle/collective/tier"
	"github.com/huddle/huddle/mpi/internal/libmpi"
	"github.com/huddle/huddle/mpi/internal/mpirun"
	"github.com/huddle/huddle/mpi/internal/native"
)

const (
	rankVar  = "HUDDLE_TEST_MPI_RANK"
	finished = "this rank has finished\n"
)

// errFinalized is the success of a rank that has called Finalize itself.
var errFinalized = errors.New("finalized")

// onRanks runs f on every rank of an MPI job, and returns what they printed. A rank
// is this binary started again, to follow the current test as far as this call.
func onRanks(tb testing.TB, size int, f func(ctx context.Context, world tensor.Backend) error) string {
	tb.Helper()
	if os.Getenv(rankVar) != "" {
		ctx := context.Background()
		world, err := Init()
		if err == nil && world.Size() != size {
			err = fmt.Errorf("the world has %d ranks, want %d", world.Size(), size)
		}
		if err == nil {
			err = f(ctx, world)
		}
		if err == nil {
			err = Finalize(ctx)
		}
		if err != nil && !errors.Is(err, errFinalized) {
			fmt.Println(err)
			os.Exit(1)
		}
		fmt.Print(finished)
		os.Exit(0)
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(tb.Name()), "/", "$/^") + "$"
	args := []string{"-test.run=" + pattern}
	if _, ok := tb.(*testing.B); ok {
		args = []string{"-test.run=^$", "-test.bench=" + pattern}
	}
	out, err := mpirun.Run(tb, size, []string{rankVar + "=1"}, args...)
	if n := strings.Count(out, finished); err != nil || n != size {
		tb.Fatalf("%d of %d ranks finished: %v\n%s", n, size, err, out)
	}
	return out
}

// tiered returns a two-tier backend on a copy of world, with each rank on the host
// that its letter of layout names.
func tiered(ctx context.Context, world tensor.Backend, layout string) (tensor.Backend, error) {
	net, err := world.Split(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	return tier.New(ctx, net, layout[world.Rank():][:1])
}

func sum(t tensor.Tensor) tensor.Call {
	return tensor.Call{Kind: tensor.AllReduce, Dst: t, Src: t, Op: collective.Sum}
}

func TestConforms(t *testing.T) {
	// The small window gives long tensors many rounds.
	for _, job := range []struct{ size, window int }{{1, window}, {3, 50_000}, {4, window}} {
		t.Run(fmt.Sprint(job.size), func(t *testing.T) {
			onRanks(t, job.size, func(ctx context.Context, world tensor.Backend) error {
				window = job.window
				return backendtest.TestBackend(ctx, world)
			})
		})
	}
}

func TestTierConforms(t *testing.T) {
	for name, layout := range map[string]string{"2x2": "abab", "3+1": "aaba"} {
		t.Run(name, func(t *testing.T) {
			onRanks(t, len(layout), func(ctx context.Context, world tensor.Backend) error {
				b, err := tiered(ctx, world, layout)
				if err != nil {
					return err
				}
				return errors.Join(backendtest.TestBackend(ctx, b), b.Close())
			})
		})
	}
}

// A call that has given up must leave its buffers alone when its peer turns up after all.
func TestBuffersComeBackUntouched(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, world tensor.Backend) error {
		b, err := world.Split(ctx, 0, 0)
		if err != nil {
			return err
		}
		window = 4096 // so that the call is far from over when its context ends
		meet := func() error { return world.Do(ctx, tensor.Call{Kind: tensor.Barrier}) }
		data := slices.Repeat([]int64{1}, 8<<20)
		if err := meet(); err != nil {
			return err
		}
		callCtx, kind := ctx, collective.ErrAborted
		if world.Rank() == 0 {
			var cancel func()
			callCtx, cancel = context.WithTimeout(ctx, 30*time.Millisecond)
			defer cancel()
			kind = context.DeadlineExceeded
		}
		if err := b.Do(callCtx, sum(tensor.Of(data))); !errors.Is(err, kind) {
			return errors.Join(fmt.Errorf("rank %d wants %w", world.Rank(), kind), err)
		}
		clear(data)
		for range 20 { // MPI goes on with what was abandoned.
			if err := meet(); err != nil {
				return err
			}
		}
		if i := slices.IndexFunc(data, func(v int64) bool { return v != 0 }); i >= 0 {
			return fmt.Errorf("element %d changed after the call had returned", i)
		}
		return nil
	})
}

// MPICH has room for about 2,000 communicators.
func TestClosedGroupsAreFreed(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, world tensor.Backend) error {
		for range 20 {
			b, err := world.Split(ctx, 0, 0)
			if err != nil {
				return err
			}
			if err := errors.Join(b.Do(ctx, sum(tensor.Of([]int{1}))), b.Close()); err != nil {
				return err
			}
		}
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		e := world.(*backend).endpoint
		return e.await(ctx, nil, func() (bool, error) { return len(e.groups) == 1 && len(e.orphans) == 0, nil })
	})
}

func TestLifeCycle(t *testing.T) {
	if Finalize(t.Context()) == nil {
		t.Error("Finalize succeeded before Init")
	}
	onRanks(t, 2, func(ctx context.Context, world tensor.Backend) error {
		if _, err := Init(); err == nil {
			return errors.New("a second Init succeeded")
		}
		if err := Finalize(ctx); err != nil {
			return err
		}
		world.Abort(nil)
		if err := world.Do(ctx, sum(tensor.Of([]int{1}))); !errors.Is(err, collective.ErrClosed) || world.Close() != nil || Finalize(ctx) == nil {
			return errors.Join(errors.New("after Finalize, want ErrClosed, a harmless Close and no second Finalize"), err)
		}
		return errFinalized
	})
}

func TestLeavesTheProgramsMPIRunning(t *testing.T) {
	if os.Getenv(rankVar) != "" {
		runtime.LockOSThread()
		if _, err := libmpi.Init(); err != nil {
			t.Fatal(err)
		}
	}
	onRanks(t, 2, func(ctx context.Context, world tensor.Backend) error {
		n := []int32{1}
		err := errors.Join(world.Do(ctx, sum(tensor.Of(n))), Finalize(ctx), native.Do(sum(tensor.Of(n))), libmpi.Finalize())
		if err != nil || n[0] != 4 {
			return errors.Join(err, fmt.Errorf("two sums gave %d", n[0]))
		}
		return errFinalized
	})
}

func TestNoticesAnotherMPIsLauncher(t *testing.T) {
	t.Setenv("PMI_SIZE", "4")
	if alone, together := checkLauncher(1), checkLauncher(4); alone == nil || together != nil {
		t.Errorf("in a launch of 4, a world of 1 gives %v and a world of 4 gives %v", alone, together)
	}
}

func TestBuildFailsClearly(t *testing.T) {
	for env, want := range map[string]string{
		"CGO_ENABLED=0":                    "needs cgo",
		"PKG_CONFIG_LIBDIR=" + t.TempDir(): "pkg-config search path",
	} {
		// The define keeps an earlier build in the cache from standing in.
		cmd := exec.CommandContext(t.Context(), "go", "build", ".")
		cmd.Env = append(os.Environ(), "PKG_CONFIG_PATH=", "CGO_CPPFLAGS=-DHUDDLE_WITHOUT_MPI", env)
		if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("with %s the build gave %v, want a failure that mentions %q:\n%s", env, err, want, out)
		}
	}
}

func TestTimeoutComesFromTheEnvironment(t *testing.T) {
	t.Setenv("HUDDLE_TIMEOUT", "50ms")
	onRanks(t, 1, func(ctx context.Context, world tensor.Backend) error {
		if _, err := world.Recv(ctx, tensor.Of([]byte{}), 0, 0); !errors.Is(err, context.DeadlineExceeded) {
			return errors.Join(errors.New("want a timeout"), err)
		}
		world.(*backend).endpoint.timeout = defaultTimeout // for Finalize
		return nil
	})
}
