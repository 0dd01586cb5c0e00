package collective_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/internal/machine/cpu"
	"github.com/huddle/huddle/internal/machine/kernel"
	"github.com/huddle/huddle/internal/op"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// claimCPUs has new jobs plan for a machine with n CPUs.
func claimCPUs(t *testing.T, n int) {
	setChunk(t, 0)
	t.Setenv("HUDDLE_RECIPE", "")
	tune.CPUs = n
	t.Cleanup(func() { tune.CPUs = 0 })
}

func contend(c *collective.Comm, recipes ...tune.Recipe) { (*engine.Comm)(c).Contend(recipes...) }

// unlikeRecipes has every value of every field. No two stage alike.
var unlikeRecipes = []tune.Recipe{
	{Copy: cpu.Memmove, Chunk: 1 << 10, Ahead: 1},
	{Copy: cpu.Movsb, Chunk: 5 << 10, Ahead: 4, WriteBack: true},
	{Copy: cpu.Stream, Chunk: 17 << 10, Ahead: 2},
	{Weave: true, WriteBack: true, Chunk: 9000, Ahead: 3, Threads: 2},
	{Weave: true, Chunk: 1 << 20},
	{Direct: true, Copy: cpu.Stream, Chunk: 3 << 10, Ahead: 16},
	{Direct: true, Weave: true, Chunk: 20 << 10, Threads: 5},
}

// backToBack makes each trial's call with its recipe and no step in between, and then checks them all.
func backToBack(ctx context.Context, c *collective.Comm, trials []trial, recipes []tune.Recipe) error {
	var setups []*setup
	for i := range trials {
		setups = append(setups, trials[i].setUp(c))
	}
	for i, s := range setups {
		contend(c, recipes[i])
		if err := s.call(ctx); err != nil {
			return fmt.Errorf("%v: %w", recipes[i], s.explain(err))
		}
	}
	for i, s := range setups {
		if err := s.check(false); err != nil {
			return fmt.Errorf("%v: %w", recipes[i], err)
		}
	}
	return nil
}

// Every collective meets every recipe, and every recipe follows every other.
func TestRecipesChangeBetweenAnyTwoCalls(t *testing.T) {
	for size := 2; size <= 3; size++ {
		t.Run(fmt.Sprint("size=", size), func(t *testing.T) {
			claimCPUs(t, size)
			ranktest.Each(t, size, func(ctx context.Context, c *collective.Comm) error {
				n := len(unlikeRecipes) // a prime, so every stride visits them all
				for i := 0; i < len(collectiveOperations); i += fewer(1, 2) {
					var trials []trial
					var recipes []tune.Recipe
					for k := range n {
						tr := plainTrial(collectiveOperations[i], size*(4500+500*k)+i%3, i+k)
						tr.Shared = allChoices[(i+k)%len(allChoices)]
						trials, recipes = append(trials, tr), append(recipes, unlikeRecipes[(i+k*(1+i%(n-1)))%n])
					}
					if err := backToBack(ctx, c, trials, recipes); err != nil {
						return err
					}
				}
				return nil
			})
		})
	}
}

func TestEveryThreadCount(t *testing.T) {
	claimCPUs(t, 2*tune.MaxThreads)
	ranktest.Each(t, 2, func(ctx context.Context, c *collective.Comm) error {
		for n := 2; n <= tune.MaxThreads; n += fewer(1, 9) {
			tr := plainTrial(collectiveOperations[n%len(collectiveOperations)], 2*1024*n+n, n)
			if n%2 == 0 {
				tr.Shared = always
			}
			r := tune.Recipe{Direct: true, Weave: n%3 == 0, Chunk: 1 << 20, Threads: uint8(n)}
			if err := backToBack(ctx, c, []trial{tr}, []tune.Recipe{r}); err != nil {
				return err
			}
		}
		return nil
	})
}

// Groups of 3 to 16 ranks, with four CPUs each, take turns through the recipes that they would try.
func TestThePlansOfLargeMachines(t *testing.T) {
	size := fewer(16, 7)
	claimCPUs(t, 4*size)
	ranktest.Processes(t, size, func(ctx context.Context, whole *collective.Comm) error {
		for first := 0; first <= size/2; first++ {
			c, err := whole.Split(ctx, min(whole.Rank()/(size-first), 1), 0)
			if err != nil {
				return err
			}
			plan := &(*engine.Comm)(c).Group().Plan
			if plan.Crowd != 1 {
				return fmt.Errorf("the plan is crowded: %+v", plan)
			}
			var trials []trial
			var recipes []tune.Recipe
			for k, kind := range []layout.Kind{layout.AllReduce, layout.Broadcast, layout.AllToAll} {
				for i, r := range plan.Recipes(kind, tune.Lendable, 64<<20) {
					if c.Size() < 3 || (i+k+c.Size())%3 != 0 { // The sizes share the recipes out.
						continue
					}
					o := collectiveOperations[(7*c.Size()+len(trials))%len(collectiveOperations)]
					if i%2 == 0 {
						o = []operation{"AllReduce", "Broadcast", "AllToAll"}[k]
					}
					tr := plainTrial(o, c.Size()*(plan.Chunk/4+17)+i%2, i)
					if r.Direct {
						tr.Shared = always
					}
					trials, recipes = append(trials, tr), append(recipes, r)
				}
			}
			err = backToBack(ctx, c, trials, recipes)
			if c.Close(); err != nil {
				return err
			}
		}
		return nil
	})
}

// The ranks' own times choose the recipes here, and they must choose alike, whatever comes between
// two calls of a contest: a refused call, one with mixed offers, or one of another contest.
func TestRanksAgreeOnTheRecipesThatTheyChoose(t *testing.T) {
	const size = 3
	claimCPUs(t, size)
	ranktest.Processes(t, size, func(ctx context.Context, c *collective.Comm) error {
		contend(c, unlikeRecipes...)
		steps := map[int64]bool{}
		for i := range 100 {
			if err := plainTrial("AllReduce", 9000, i).run(ctx, c); err != nil {
				return err
			}
			steps[c.Stats().Last.Steps] = true

			between := plainTrial([]operation{"Gather", "Broadcast", "AllToAllV", "AllReduce"}[i/2%4], 9000<<(i/50), i)
			between.Shared = allChoices[i%len(allChoices)]
			if i%2 == 0 {
				if err := between.run(ctx, c); err != nil {
					return err
				}
				continue
			}
			buf := make([]float32, 9000+c.Rank()/2*[]int{1, -8999, 20000}[i%3])
			if err := expectError(collective.AllReduce(ctx, c, buf, collective.Sum), collective.ErrMismatch, nil); err != nil {
				return err
			}
		}
		if len(steps) < 3 {
			return fmt.Errorf("the calls took only %v steps, so the recipes hardly changed", steps)
		}
		return nil
	})
}

func TestAPinnedRecipeIsTheOnlyOne(t *testing.T) {
	const pinned = "memmove,weave,chunk=8k,ahead=1"
	claimCPUs(t, 2)
	t.Setenv("HUDDLE_RECIPE", pinned)
	ranktest.Processes(t, 2, func(ctx context.Context, c *collective.Comm) error {
		for buf, i := make([]byte, 80<<10), 0; i < 50; i++ {
			err := collective.Broadcast(ctx, c, buf, i%2)
			if r, _ := (*engine.Comm)(c).Recipe(); err != nil || r.String() != pinned || c.Stats().Last.Steps != 10 {
				return errors.Join(err, fmt.Errorf("call %d followed %v, in %d steps", i, r, c.Stats().Last.Steps))
			}
		}
		return nil
	})
}

// Each thread's part of a reduction is a kernel call, so their number shows whether the work was cut.
func TestThreadsServeOnlyBlockingCallsAndThenEnd(t *testing.T) {
	claimCPUs(t, 16)
	ranktest.Processes(t, 2, func(ctx context.Context, c *collective.Comm) error {
		contend(c, tune.Recipe{Chunk: 32 << 10, Threads: 8})
		var parts []int64
		sum := func(ctx context.Context, c *collective.Comm) error {
			err := collective.AllReduce(ctx, c, make([]float32, 16<<10), collective.Sum)
			parts = append(parts, c.Stats().Last.KernelCalls)
			return err
		}
		want := []int64{8, 1, 1, 1}
		if min(runtime.GOMAXPROCS(0), runtime.NumCPU()) == 1 {
			want[0] = 1
		}
		first := sum(ctx, c)
		procs := runtime.GOMAXPROCS(1)
		alone := sum(ctx, c)
		runtime.GOMAXPROCS(procs)
		call := op.Call{Kind: layout.AllReduce, Op: kernel.Op(collective.Sum), Type: op.TypeOf[uint8]()}
		call.Dst.Data, call.Dst.Len = make([]byte, 64<<10), 64<<10
		call.Src = call.Dst
		beside := (*engine.Comm)(c).DoBeside(ctx, &call)
		parts = append(parts, c.Stats().Last.KernelCalls)
		if err := errors.Join(first, alone, beside, c.Start(ctx, sum).Wait()); err != nil || !slices.Equal(parts, want) {
			return errors.Join(err, fmt.Errorf("a blocking call, one with one CPU and two in the background had %v parts, want %v", parts, want))
		}
		for stacks := make([]byte, 1<<20); bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("(*crew)")); time.Sleep(time.Millisecond) {
			if ctx.Err() != nil {
				return errors.New("a helper has outlived its call")
			}
		}
		return nil
	})
}
