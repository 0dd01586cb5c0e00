package collective_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/testkit/ranktest"
	"github.com/huddle/huddle/internal/testkit/testexec"
)

// An instruction is one step of a random program. It means something in a group
// of any size.
type instruction struct {
	Trial   trial // without its Count
	Length  length
	Dissent bool // one rank first makes a different call
	Slow    bool // the last rank arrives late

	// A Start or a Split runs these instead.
	Started, Split []instruction
}

// A length is a number of elements near one of a group's thresholds.
type length struct {
	Threshold string
	PerRank   bool
	Halves    int
	Plus      int
}

var thresholds = []string{"chunk", "one piece", "inline", "line", "common", "stride", "scratch", "whole message", "none"}

// sizesFor returns the thresholds that a group will use, if all CPUs are usable.
func sizesFor(jobSize, size int) tune.Plan {
	tuning, err := tune.Read(runtime.NumCPU())
	if err != nil {
		panic(err)
	}
	return tune.For(&layout.Job{Size: int64(jobSize), Tuning: tuning}, size, true)
}

func (l length) count(tr *trial, plan *tune.Plan) int {
	size := plan.Shape.Size
	n := map[string]int{
		"chunk": plan.Chunk, "one piece": plan.OnePiece, "inline": plan.Inline, "line": 64, "common": plan.Common,
		"stride": plan.Stride, "scratch": 8 << 10, "whole message": tune.ForMail(size).Eager,
	}[l.Threshold] * l.Halves / 2
	if l.PerRank {
		n *= size
	}
	// Bound the time that bytes and steps take.
	n = min(n, fewer(1100<<10, 80<<10))
	if !tr.Operation.isMessage() {
		n = min(n, 12*size*plan.Chunk)
	}
	if tr.Elem == bulkyKind {
		return 1 + l.Plus + l.Halves
	}
	return max(n/max(tr.Elem.size, 1)+l.Plus, 0)
}

// evenly draws from values without rapid's taste for the first few.
func evenly[T any](t *rapid.T, label string, values []T) T {
	key := rapid.Uint64().Draw(t, label) ^ rapid.Uint64().Draw(t, label)<<17 ^ rapid.Uint64().Draw(t, label)<<37
	return values[rand.New(rand.NewPCG(key, 0)).IntN(len(values))]
}

// Some of these make float16 overflow, or leave it subnormal.
var scales = []float64{1, 1.0 / 3, -0.7, 0, 1e-6, 5000}

func drawTrial(t *rapid.T) trial {
	tr := trial{
		Operation: evenly(t, "operation", slices.Concat(collectiveOperations, messageOperations, []operation{"Barrier", "Scan"})),
		Root:      evenly(t, "root", []int{0, 1, 2, 3, 4, 5, 6, 7, 8}),
		Seed:      rapid.Uint64().Draw(t, "seed"),
		Shared:    evenly(t, "shared", allChoices),
		InPlace:   evenly(t, "in place", allChoices),
		Skew:      rapid.IntRange(0, 63).Draw(t, "skew"),
		Label:     rapid.SampledFrom([]string{"", "weights"}).Draw(t, "label"),
	}
	switch {
	case tr.Operation.takesScale():
		tr.Elem, tr.Into = evenly(t, "from", floatKinds), evenly(t, "into", floatKinds)
		tr.Scale = evenly(t, "scale", scales)
	case tr.Operation.takesOperator():
		tr.Elem = evenly(t, "number", slices.Concat(numberKinds, floatKinds))
		tr.Operator = evenly(t, "operator", tr.Elem.operators)
	default:
		tr.Elem = evenly(t, "element", plainKinds)
	}
	return tr
}

func programs(depth, least, most int) *rapid.Generator[[]instruction] {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) instruction {
		switch form := evenly(t, "form", strings.Fields("start split dissent slow - - - - - - - - - - - -")); {
		case form == "start" && depth > 0:
			return instruction{Started: programs(depth-1, 1, 3).Draw(t, "started")}
		case form == "split" && depth > 0:
			return instruction{Trial: trial{Seed: rapid.Uint64().Draw(t, "colors")}, Split: programs(depth-1, 1, 3).Draw(t, "split")}
		default:
			return instruction{Trial: drawTrial(t), Dissent: form == "dissent", Slow: form == "slow", Length: length{
				Threshold: evenly(t, "threshold", thresholds),
				PerRank:   rapid.Bool().Draw(t, "per rank"),
				Halves:    evenly(t, "halves", []int{2, 2, 2, 1, 3, 4, 11}),
				Plus:      rapid.IntRange(-1, 2).Draw(t, "plus"),
			}}
		}
	}), least, most)
}

// An interpreter runs programs on one Comm.
type interpreter struct {
	jobSize int
	plan    tune.Plan
	salt    uint64    // tells sibling groups' data apart
	met     *sync.Map // "operation/path", for groups of several ranks
}

// run gives each instruction its own tag, by appending a digit to tag.
func (in interpreter) run(ctx context.Context, c *collective.Comm, program []instruction, tag int) error {
	var works []*collective.Work
	for i, step := range program {
		var err error
		switch tag := tag*100 + i + 1; {
		case step.Started != nil:
			works = append(works, c.Start(ctx, func(ctx context.Context, c *collective.Comm) error {
				return in.run(ctx, c, step.Started, tag)
			}))
		case step.Split != nil:
			err = in.split(ctx, c, step)
		default:
			err = in.perform(ctx, c, step, tag)
		}
		if err != nil {
			return err
		}
	}
	return collective.WaitAll(works...)
}

func (in interpreter) perform(ctx context.Context, c *collective.Comm, step instruction, tag int) error {
	tr := step.Trial
	if tr.Elem == bulkyKind && in.plan.Chunk < 1000 && slices.Contains(movingOperations, tr.Operation) {
		tr.Elem = tripleKind // It would take thousands of steps.
	}
	tr.Count, tr.Tag, tr.Seed = step.Length.count(&tr, &in.plan), tag, tr.Seed+in.salt+uint64(tag)
	if step.Dissent && c.Size() > 1 && !tr.Operation.isMessage() {
		if err := dissent(ctx, c, tr); err != nil {
			return err
		}
	}
	if step.Slow && c.Rank() == c.Size()-1 {
		time.Sleep(time.Millisecond)
	}
	if err := tr.run(ctx, c); err != nil {
		return err
	}
	if c.Size() > 1 {
		in.met.Store(string(tr.Operation)+"/"+c.Stats().Path, true)
	}
	return nil
}

// dissent has one rank depart from tr, and checks that all refuse the call.
func dissent(ctx context.Context, c *collective.Comm, tr trial) error {
	if c.Rank() == tr.Skew%c.Size() {
		if other := movingOperations[tr.Seed%uint64(len(movingOperations))]; other != tr.Operation && tr.Root%2 == 0 {
			tr.Operation = other
		} else {
			tr.Label = "biases"
		}
	}
	s := tr.setUp(c)
	return errors.Join(s.explain(expectError(s.call(ctx), collective.ErrMismatch, nil)), s.check(true))
}

func (in interpreter) split(ctx context.Context, c *collective.Comm, step instruction) error {
	rng := rand.New(rand.NewPCG(step.Trial.Seed, 0))
	colors, keys := make([]int, c.Size()), make([]int, c.Size())
	for r := range colors {
		colors[r], keys[r] = []int{0, 0, 0, 1 << 30, 1 << 30, 7, -1}[rng.IntN(7)], rng.IntN(4)-2
	}
	color := colors[c.Rank()]
	sub, err := c.Split(ctx, color, keys[c.Rank()])
	if err != nil || color < 0 && sub == nil {
		return err
	}
	defer sub.Close()

	var members, want, got []int
	for r := range colors {
		if colors[r] == color && color >= 0 {
			members = append(members, r)
		}
	}
	slices.SortFunc(members, func(a, b int) int { return cmp.Or(keys[a]-keys[b], a-b) })
	for _, r := range members {
		want = append(want, c.Origin(r))
	}
	for r := range sub.Size() {
		got = append(got, sub.Origin(r))
	}
	if !slices.Equal(got, want) || members[sub.Rank()] != c.Rank() {
		return fmt.Errorf("colors %v and keys %v made rank %d number %d of %v, want %v", colors, keys, c.Rank(), sub.Rank(), got, want)
	}
	in.plan, in.salt = sizesFor(in.jobSize, sub.Size()), 31*in.salt+uint64(color)
	return in.run(ctx, sub, step.Split, 0)
}

// programSeed returns the value of -rapid.seed, which it fixes if it was not given.
func programSeed(t *testing.T) int {
	f := flag.Lookup("rapid.seed").Value
	if f.String() == "0" {
		if err := f.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	seed, _ := strconv.ParseUint(f.String(), 10, 64)
	return int(seed % (1 << 20))
}

// setChunk forces the chunk size, and a matching inline limit; 0 is the default.
func setChunk(t *testing.T, chunk int) {
	var chunkText, inlineText string
	if chunk > 0 {
		chunkText, inlineText = strconv.Itoa(chunk), strconv.Itoa(2*chunk)
	}
	t.Setenv("HUDDLE_CHUNK", chunkText)
	t.Setenv("HUDDLE_INLINE", inlineText)
}

func expectPaths(t *testing.T, met *sync.Map, paths ...string) {
	t.Helper()
	for _, o := range collectiveOperations {
		for _, path := range paths {
			if _, ok := met.Load(string(o) + "/" + path); !ok {
				t.Errorf("no program took %s along the %s path", o, path)
			}
		}
	}
}

// A failure here is shrunk to a small program. Use -rapid.seed and -rapid.checks
// to try others.
func TestRandomProgramsOnGoroutines(t *testing.T) {
	programSeed(t)
	var met sync.Map
	rapid.Check(t, func(rt *rapid.T) {
		size := evenly(rt, "size", []int{1, 2, 3, 4, 5, 6, 7, 8, 9})
		setChunk(t, evenly(rt, "chunk", []int{0, 1, 7, 64, 100, 333}))
		program := programs(2, fewer(6, 4), fewer(16, 6)).Draw(rt, "program")
		in := interpreter{jobSize: size, plan: sizesFor(size, size), met: &met}
		ctx, cancel := context.WithTimeout(t.Context(), ranktest.Limit)
		defer cancel()
		if err := collective.Run(ctx, size, func(ctx context.Context, c *collective.Comm) error { return in.run(ctx, c, program, 0) }); err != nil {
			rt.Fatal(err)
		}
	})
	if !testing.Short() { // which makes rapid try a fifth as many
		expectPaths(t, &met, "inline", "direct") // Goroutines never stage.
	}
}

// Every rank draws the same programs from the seed, so one job can run many.
func TestRandomProgramsOnProcesses(t *testing.T) {
	jobs := []struct{ size, chunk int }{
		{2, 0}, {2, 7}, {3, 100}, {4, 64}, {1, 64},
		{3, 0}, {5, 0}, {5, 1}, {6, 333}, {7, 100}, {8, 64}, {9, 0}, {9, 24},
	}[:fewer(13, 5)]
	if !testexec.Long() {
		jobs = jobs[:5]
	}
	seed, ran := programSeed(t), 0
	var met sync.Map
	for i, job := range jobs {
		t.Run(fmt.Sprintf("size=%d,chunk=%d", job.size, job.chunk), func(t *testing.T) {
			setChunk(t, job.chunk)
			pass := func(r *ranktest.Rank) { r.Args = append(r.Args, "-rapid.seed="+strconv.Itoa(seed)) }
			ranks := ranktest.Start(t, job.size, pass, ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
				in := interpreter{jobSize: job.size, plan: sizesFor(job.size, job.size), met: &met}
				for n := range max(24/job.size, 3) {
					if n == 2 {
						in.plan = *planAsIfRoomy(c)
					}
					if err := in.run(ctx, c, programs(2, 25, 25).Example(seed*1000+i*50+n), 0); err != nil {
						return err
					}
				}
				for key := range met.Range {
					fmt.Println(key)
				}
				return nil
			}))
			for _, r := range ranks {
				r.Check(t)
				for key := range strings.FieldsSeq(r.Output()) {
					met.Store(key, true)
				}
			}
			ran++
		})
	}
	if ran == len(jobs) && !t.Failed() {
		expectPaths(t, &met, "inline", "staged", "direct")
	}
}
