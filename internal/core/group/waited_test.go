package group

import (
	"runtime"
	"testing"

	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/machine/poll"
)

// Member 2 posts last, and no peer notes when it arrived. On a busy machine the waiter may
// fall asleep first, and then the test tries again.
func TestAMemberThatPollsSeesWhoCameLast(t *testing.T) {
	for range 1000 {
		groups := roots(t, 4)
		g := groups[0]
		g.Plan.Crowd, g.poller = 1, poll.Poller{Goroutines: true}
		for _, member := range []int{3, 1, 0} {
			groups[member].Post()
		}
		go func() {
			for g.Me.Meter.StepSince.Load() == 0 {
				runtime.Gosched()
			}
			groups[2].Post()
		}()
		must(t, g.Await(t.Context()))
		if waits := g.WaitedFor(); g.Sleeps == 0 && waits[2] > 0 && waits[2] == g.Waited {
			return
		}
	}
	t.Error("member 2 was never charged with the wait")
}

func TestOnlyUncrowdedUnpinnedRanksMove(t *testing.T) {
	for _, c := range []struct {
		cpus           int64
		unpinned, want bool
	}{{2, true, true}, {2, false, false}, {1, true, false}} {
		jobs, err := job.Local(2)
		must(t, err)
		jobs[0].Header.Tuning.CPUs, jobs[0].Header.Unpinned = c.cpus, c.unpinned
		g, err := Root(jobs[0], 0)
		if must(t, err); (g.NewPoller().OnShare != nil) != c.want {
			t.Errorf("wrong for %+v", c)
		}
	}
}
