//go:build linux && (amd64 || arm64)

package failtest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// chaos is the state of the whole test. The seed fixes the calls, the victims and
// the delays; where a signal lands is still up to the scheduler.
type chaos struct {
	*program
	random *rand.Rand
	watch  memoryWatch
	dir    string

	faults, jobs int
	kills, stops [phases]int
	results      int64
	detections   []time.Duration
}

// TestChaos kills and stops ranks that make random calls. HUDDLE_TEST_FAULTS says
// how often, and HUDDLE_TEST_SEED varies the rest.
func TestChaos(t *testing.T) {
	p := newProgram(t, survive)
	faults, seed := setting(t, "HUDDLE_TEST_FAULTS", repeats(50, 10)), setting(t, "HUDDLE_TEST_SEED", 1)
	c := &chaos{program: p, random: rand.New(rand.NewPCG(uint64(seed), 0)), watch: newMemoryWatch(t), dir: t.TempDir()}
	for c.faults < faults && !t.Failed() {
		c.runJob(faults)
	}
	if report := c.report(seed); os.Getenv("HUDDLE_TEST_FAULTS") != "" {
		fmt.Print(report)
	} else {
		t.Log(report)
	}
}

// A chaosJob is one job of the test, which ends when few of its ranks are left.
type chaosJob struct {
	*chaos
	board *board
	ranks []*ranktest.Rank
}

func (c *chaos) runJob(faults int) {
	t, dir, boardFile := c.t, filepath.Join(c.dir, "job"), filepath.Join(c.dir, "board")
	b, unmap, err := mapBoard(boardFile)
	must(t, err, os.MkdirAll(dir, 0o700))
	defer func() { must(t, unmap(), os.Remove(boardFile)) }()
	b.seed = c.random.Uint64()
	options := []option{confine(dir), env(boardVar + "=" + boardFile), []option{env(), usualSizes}[c.random.IntN(2)]}
	j := &chaosJob{chaos: c, board: b, ranks: c.start(3+c.random.IntN(maxChaosSize-2), options...)}
	c.jobs++

	j.await("the ranks to start", func(rank int) bool { return b.ranks[rank].phase.Load() == ready })
	b.open.Store(true)
	switch c.random.IntN(4) {
	case 0:
		j.kill(j.choose(inJoin))
	case 1:
		j.stop(j.choose(inJoin))
	}
	j.settle()
	joined := len(j.alive()) > 0
	if joined {
		must(t, c.watch.add(j.ranks[j.alive()[0]].Process.Pid, j.ranks[0].Name))
	}
	for len(j.alive()) > 1 && c.faults < faults {
		j.strike(faults - c.faults)
	}

	b.finish.Store(true)
	var victims []int
	for rank := range j.ranks {
		if b.ranks[rank].killed.Load() {
			victims = append(victims, rank)
		}
		c.results += b.ranks[rank].results.Load()
	}
	if outlive(t, j.ranks, victims...); joined {
		must(t, c.watch.destroyed(hang))
	}
	must(t, leftovers(j.ranks[0].Name, dir))
}

func (j *chaosJob) alive() []int { return j.board.alive(len(j.ranks)) }

// strike causes a fault, or two that overlap, and waits for the job to recover.
func (j *chaosJob) strike(most int) {
	victim := j.choose(inInline + j.random.Int64N(phases-inInline))
	switch n := j.random.IntN(10); {
	case n < 3:
		j.stop(victim)
	case n < 6 && most > 1 && len(j.alive()) > 2:
		j.kill(victim)
		if second := j.choose(inShrinking); n < 5 {
			j.kill(second)
		} else {
			j.stop(second)
		}
	default:
		for rank := range j.ranks {
			j.board.ranks[rank].noticed.Store(0)
		}
		at := clock(unix.CLOCK_MONOTONIC)
		j.kill(victim)
		j.settle()
		for _, rank := range j.alive() {
			// An earlier time is that of a peer closing a subgroup, just before the kill.
			if noticed := time.Duration(j.board.ranks[rank].noticed.Load()); noticed > at {
				j.detections = append(j.detections, noticed-at)
			}
		}
	}
	j.settle()
}

// choose waits for a random moment, and then a little more for a rank to be in the
// phase. It returns such a rank, or else any.
func (j *chaosJob) choose(p phase) int {
	time.Sleep(time.Duration(j.random.Int64N(int64(2 * time.Millisecond))))
	alive := j.alive()
	j.random.Shuffle(len(alive), func(a, b int) { alive[a], alive[b] = alive[b], alive[a] })
	for start := time.Now(); time.Since(start) < 2*group.Tick; time.Sleep(50 * time.Microsecond) {
		if i := slices.IndexFunc(alive, func(rank int) bool { return j.board.ranks[rank].phase.Load() == p }); i >= 0 {
			return alive[i]
		}
	}
	return alive[0]
}

func (j *chaosJob) kill(rank int) {
	j.board.ranks[rank].killed.Store(true)
	must(j.t, halt(j.ranks[rank], unix.SIGKILL))
	j.kills[j.board.ranks[rank].phase.Load()]++
	j.faults++
}

// stop holds a rank for up to three of its peers' looks for the dead.
func (j *chaosJob) stop(rank int) {
	must(j.t, halt(j.ranks[rank], unix.SIGSTOP))
	j.stops[j.board.ranks[rank].phase.Load()]++
	j.faults++
	time.Sleep(time.Duration(j.random.Int64N(int64(3 * group.Tick))))
	must(j.t, j.ranks[rank].Process.Signal(unix.SIGCONT))
}

// settle waits until the live ranks, and no others, are making calls together.
func (j *chaosJob) settle() {
	var before [maxChaosSize]int64
	for rank := range j.ranks {
		before[rank] = j.board.ranks[rank].agreed.Load()
	}
	j.await("the job to recover", func(rank int) bool {
		r := &j.board.ranks[rank]
		return r.agreed.Load() > before[rank] && int(r.group.Load()) == len(j.alive())
	})
}

// await waits until ok is true of every live rank. If one has ended, or they hang,
// it fails the test with their output and their stacks.
func (j *chaosJob) await(what string, ok func(rank int) bool) {
	ended := func(rank int) bool { return j.board.ranks[rank].ended.Load() && !j.board.gone(rank) }
	err := eventually(what, func() bool {
		alive := j.alive()
		return slices.ContainsFunc(alive, ended) || !slices.ContainsFunc(alive, func(rank int) bool { return !ok(rank) })
	})
	if err == nil && !slices.ContainsFunc(j.alive(), ended) {
		return
	}
	for _, rank := range j.alive() {
		if !ended(rank) {
			_ = j.ranks[rank].Process.Signal(unix.SIGQUIT) // It may have crashed.
		}
	}
	for _, rank := range j.alive() {
		j.ranks[rank].Check(j.t)
	}
	j.t.Fatalf("job %d, after fault %d, waiting for %s: %v", j.jobs, j.faults, what, err)
}

func (c *chaos) report(seed int) string {
	var s strings.Builder
	fmt.Fprintf(&s, "seed %d: %d faults in %d jobs; %d successful calls checked\n", seed, c.faults, c.jobs, c.results)
	fmt.Fprintf(&s, "%-14s %6s %6s\n", "victim was in", "kills", "stops")
	for p, name := range phaseNames {
		if c.kills[p]+c.stops[p] > 0 {
			fmt.Fprintf(&s, "%-14s %6d %6d\n", name, c.kills[p], c.stops[p])
		}
	}
	if n := len(c.detections); n > 0 {
		slices.Sort(c.detections)
		at := func(percent int) time.Duration { return c.detections[(n-1)*percent/100].Round(100 * time.Microsecond) }
		fmt.Fprintf(&s, "from a lone kill to a survivor's error, %d times: least %v, median %v, 90%% %v, 99%% %v, most %v\n",
			n, at(0), at(50), at(90), at(99), at(100))
	}
	return s.String()
}
