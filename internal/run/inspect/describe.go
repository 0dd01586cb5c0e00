package inspect

import (
	"fmt"
	"maps"
	"slices"

	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/core/layout"
)

// describe returns the job as it is in now, given what the kernel says of its ranks.
// The earlier sample tells a rank that is stuck from one that is passing through.
func describe(name string, before, now *sample, ranks []Rank) Job {
	j := Job{Name: name, Ranks: now.markClosed(ranks)}
	for _, h := range slices.Sorted(maps.Keys(now.blocks)) {
		v := view{block: now.blocks[h], before: before.blocks[h], ranks: j.Ranks}
		j.Groups = append(j.Groups, v.group(now.header.GroupID(h)))
	}
	for _, w := range j.waits() {
		if r := &j.Ranks[w.rank]; r.State == Running {
			r.State = Waiting
		}
	}
	j.Summary = j.summarise()
	return j
}

// markClosed gives that state to the ranks that have no Comm open, and returns them all.
func (s *sample) markClosed(ranks []Rank) []Rank {
	open := make([]bool, len(s.ranks))
	for _, b := range s.blocks {
		for member, origin := range b.origins {
			open[origin] = open[origin] || b.members[member].Closed.Load() == 0
		}
	}
	for rank := range ranks {
		if !open[rank] && s.listed(rank) == nil {
			ranks[rank].State = Closed
		}
	}
	return ranks
}

// A view interprets one group's block.
type view struct {
	*block
	before *block // nil if the group is new
	ranks  []Rank
}

func (v view) group(id int64) Group {
	g := Group{ID: id, shrunk: v.head.Successor.Load() != 0}
	if by := v.head.Broken.Load(); by != 0 {
		if by <= uint32(len(v.members)) {
			g.Broken = group.DecodeCause(&v.members[by-1].Cause, len(v.members)).Text
		}
		if g.Broken == "" {
			g.Broken = "no cause was recorded"
		}
	}
	for member, m := range v.members {
		out := Member{Rank: v.origins[member], Closed: m.Closed.Load() != 0, Recent: recent(&m.Trace)}
		for _, current := range [...]func(int) (Call, bool){v.collective, v.behind, v.message, v.shrink} {
			if call, ok := current(member); ok {
				if v.gone(member) {
					call.WaitingFor = nil
				}
				out.Current = append(out.Current, call)
			}
		}
		g.Members = append(g.Members, out)
	}
	return g
}

func (v view) dead(member int) bool { return v.ranks[v.origins[member]].State == Dead }

func (v view) gone(member int) bool { return v.members[member].Closed.Load() != 0 || v.dead(member) }

// where returns, in order, the job ranks of the members for which f is true.
func (v view) where(f func(member int) bool) (ranks []int) {
	for member, origin := range v.origins {
		if f(member) {
			ranks = append(ranks, origin)
		}
	}
	slices.Sort(ranks)
	return ranks
}

func traced(t *layout.Trace, number uint64) Call {
	c := t.Calls[number%uint64(len(t.Calls))]
	return Call{Op: c.Kind.String(), Number: number, Text: c.String()}
}

func recent(t *layout.Trace) (calls []Call) {
	for age := min(t.Begun, uint64(len(t.Calls))); age > 0; age-- {
		if number := t.Begun - age + 1; age > 1 || number == t.Ended {
			calls = append(calls, traced(t, number))
		}
	}
	return calls
}

// collective returns the collective that a member is in. Having posted a step, it
// waits for those that have not.
func (v view) collective(member int) (Call, bool) {
	t := &v.members[member].Trace
	if t.Begun == t.Ended {
		return Call{}, false
	}
	call, step := traced(t, t.Begun), v.steps[member]
	if v.head.Broken.Load() == 0 {
		call.WaitingFor = v.where(func(peer int) bool { return int32(v.steps[peer]-step) < 0 })
	}
	call.steady = v.before != nil && slices.Equal(v.before.steps, v.steps)
	return call, true
}

// behind returns a collective that waits for its turn, and so for no peer.
func (v view) behind(member int) (Call, bool) {
	return Call{Op: behindOp, Text: "a collective that waits for an earlier Start"}, v.members[member].Trace.Behind.Load() > 0
}

const behindOp = "start"

// message returns the message call that a member sleeps in.
func (v view) message(member int) (Call, bool) {
	// Every chunk sent or taken rings the bell of a sleeper, and so changes it.
	m := v.members[member]
	t, steady := &m.Trace, v.before != nil && m.Mail.Armed() && v.before.members[member].Mail == m.Mail
	if t.Waiting == 0 && steady {
		t = &v.before.members[member].Trace // It has woken only to look for deaths.
	}
	if t.Waiting == 0 {
		return Call{}, false
	}
	kind := layout.Kind(t.Waiting)
	call := Call{Op: kind.String(), steady: steady, anyOne: t.Peer < 0}
	way, peer, tag := "from", "any rank", "any tag"
	if kind == layout.Send {
		way = "to"
	}
	if t.Tag >= 0 {
		tag = fmt.Sprintf("tag %d", t.Tag)
	}
	switch {
	case call.anyOne:
		call.WaitingFor = v.where(func(peer int) bool { return peer != member && !v.gone(peer) })
	case int(t.Peer) < len(v.origins):
		call.WaitingFor = []int{v.origins[t.Peer]}
		peer = fmt.Sprintf("rank %d", v.origins[t.Peer])
	default:
		return Call{}, false // half written
	}
	if v.head.Broken.Load() != 0 {
		call.WaitingFor = nil
	}
	call.Text = fmt.Sprintf("%v %s %s with %s", kind, way, peer, tag)
	return call, true
}

// shrink returns the Shrink that a member is in. It waits for every member to
// arrive or to leave for good, and then for the lowest to make the new group.
func (v view) shrink(member int) (Call, bool) {
	if v.members[member].Shrink.Load() != layout.Shrinking {
		return Call{}, false
	}
	call := Call{Op: "shrink", Text: "shrink"}
	if v.head.Successor.Load() != 0 {
		return call, true
	}
	call.steady = v.before != nil && v.before.members[member].Shrink.Load() == layout.Shrinking
	call.WaitingFor = v.where(func(peer int) bool {
		if v.gone(peer) {
			return v.members[peer].Busy.Load() != 0 && !v.dead(peer)
		}
		return v.members[peer].Shrink.Load() == 0
	})
	for lower := 0; lower < member && call.WaitingFor == nil; lower++ {
		if !v.gone(lower) {
			call.WaitingFor = []int{v.origins[lower]}
		}
	}
	return call, true
}
