package inspect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/huddle/huddle/internal/core/fault"
)

// A wait is a call in which a rank waits for others.
type wait struct {
	Call
	rank  int
	group int64
}

func (j *Job) waits() (waits []wait) {
	for _, g := range j.Groups {
		for _, m := range g.Members {
			for _, call := range m.Current {
				if call.WaitingFor != nil {
					waits = append(waits, wait{call, m.Rank, g.ID})
				}
			}
		}
	}
	return waits
}

// inState returns those of ranks that are in a state.
func (j *Job) inState(ranks []int, state State) []int {
	return slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return j.Ranks[rank].State != state })
}

func (j *Job) allRanks() []int {
	ranks := make([]int, len(j.Ranks))
	for i := range ranks {
		ranks[i] = i
	}
	return ranks
}

// summarise says what is amiss, causes first.
func (j *Job) summarise() (lines []string) {
	// A lock that has been dropped does not say how its process ended.
	if ranks := j.inState(j.allRanks(), Dead); len(ranks) > 0 {
		lines = append(lines, fault.Have(ranks)+" died or exited with a Comm still open")
	}
	if ranks := j.inState(j.allRanks(), Stopped); len(ranks) > 0 {
		lines = append(lines, are(ranks, string(Stopped)))
	}
	for _, g := range j.Groups {
		if g.shrunk {
			lines = append(lines, fmt.Sprintf("group %d has been shrunk, after: %s", g.ID, g.Broken))
		} else if g.Broken != "" {
			lines = append(lines, fmt.Sprintf("group %d is broken: %s", g.ID, g.Broken))
		}
	}
	if ranks := j.behindStarts(); len(ranks) > 0 {
		lines = append(lines, are(ranks, "held up by an earlier Start whose function has not returned"))
	}
	lines = append(lines, j.explainWaits()...)
	switch ranks := j.deadlocked(); {
	case len(ranks) == 1:
		lines = append(lines, fault.Names(ranks)+" waits for itself: a deadlock, unless another of its goroutines ends it")
	case len(ranks) > 1:
		lines = append(lines, fault.Names(ranks)+" wait for each other: a deadlock, unless another of their goroutines ends it")
	}
	return lines
}

// behindStarts returns the running ranks in which a collective waits for a Start. If that
// Start waited for a peer, the rank would be in the state Waiting.
func (j *Job) behindStarts() (ranks []int) {
	for _, g := range j.Groups {
		for _, m := range g.Members {
			if slices.ContainsFunc(m.Current, func(c Call) bool { return c.Op == behindOp }) {
				ranks = append(ranks, m.Rank)
			}
		}
	}
	slices.Sort(ranks)
	return j.inState(slices.Compact(ranks), Running)
}

// explainWaits returns a sentence for each set of ranks that wait for the same thing.
func (j *Job) explainWaits() (lines []string) {
	var order []string
	waiters := map[string][]int{}
	for _, w := range j.waits() {
		place := w.Text
		if w.Number != 0 {
			place = fmt.Sprintf("%s #%d", w.Op, w.Number)
		}
		if w.group != 0 || len(j.Groups) > 1 {
			place += fmt.Sprintf(", group %d", w.group)
		}
		what := fmt.Sprintf("waiting for %s in %s", j.explainAwaited(w), place)
		if waiters[what] == nil {
			order = append(order, what)
		}
		waiters[what] = append(waiters[what], w.rank)
	}
	for _, what := range order {
		slices.Sort(waiters[what])
		lines = append(lines, are(waiters[what], what))
	}
	return lines
}

func (j *Job) explainAwaited(w wait) string {
	var parts []string
	for _, state := range []State{Dead, Closed, Stopped, Running, Waiting} {
		if ranks := j.inState(w.WaitingFor, state); len(ranks) > 0 {
			parts = append(parts, fmt.Sprintf("%s (%s)", fault.Names(ranks), state))
		}
	}
	if w.anyOne && len(w.WaitingFor) > 1 {
		return "any of " + strings.Join(parts, " or ")
	}
	return strings.Join(parts, " and ")
}

// deadlocked returns the ranks on cycles of waits that no rank outside can end.
func (j *Job) deadlocked() []int {
	waits := make([][]wait, len(j.Ranks))
	for _, w := range j.waits() {
		if w.steady && j.Ranks[w.rank].State == Waiting {
			waits[w.rank] = append(waits[w.rank], w)
		}
	}
	free := func(rank int) bool { return waits[rank] == nil }
	stuck := func(rank int) bool { return !free(rank) }
	canEnd := func(w wait) bool {
		if w.anyOne {
			return slices.ContainsFunc(w.WaitingFor, free)
		}
		return !slices.ContainsFunc(w.WaitingFor, stuck)
	}
	// Drop the ranks that may yet go on, and those that only queue behind a cycle.
	for changed := true; changed; {
		changed = false
		awaited := make([]bool, len(j.Ranks))
		for _, w := range slices.Concat(waits...) {
			for _, rank := range w.WaitingFor {
				awaited[rank] = true
			}
		}
		for rank := range waits {
			if stuck(rank) && (!awaited[rank] || slices.ContainsFunc(waits[rank], canEnd)) {
				waits[rank], changed = nil, true
			}
		}
	}
	return slices.DeleteFunc(j.allRanks(), free)
}

// are returns text such as "rank 2 is stopped" or "ranks 2 and 3 are stopped".
func are(ranks []int, what string) string {
	if len(ranks) > 1 {
		return fault.Names(ranks) + " are " + what
	}
	return fault.Names(ranks) + " is " + what
}
