package inspect

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// An Activity is what a job did between two samples.
type Activity struct {
	Name      string         `json:"name"`
	Error     string         `json:"error,omitempty"` // why it cannot be read; the rest is then empty
	Seconds   float64        `json:"seconds,omitempty"`
	Ranks     []RankActivity `json:"ranks,omitempty"`
	Straggler *int           `json:"straggler,omitempty"`
	Summary   string         `json:"summary,omitempty"`
}

// A RankActivity is one rank's part of that, over all its Comms.
type RankActivity struct {
	Rank       int     `json:"rank"`
	State      State   `json:"state"` // never Waiting
	Calls      float64 `json:"calls_per_second"`
	Bytes      float64 `json:"bytes_per_second"`
	Waiting    float64 `json:"waiting"`               // the share of the time, from 0 to 1
	WaitingFor []Share `json:"waiting_for,omitempty"` // largest first
}

// A Share is the part of the time that a rank spent waiting for another.
type Share struct {
	Rank  int     `json:"rank"`
	Share float64 `json:"share"`
}

// A tally is what a rank has done over some time.
type tally struct {
	calls, bytes float64
	waited       time.Duration
	blame        map[int]time.Duration // the proportions in which others caused that
}

func measure(name string, before, now *sample, ranks []Rank) Activity {
	interval := now.at - before.at
	a := Activity{Name: name, Seconds: interval.Seconds()}
	ranks, tallies := now.markClosed(ranks), make([]tally, len(now.ranks))
	for h, b := range now.blocks {
		v := view{block: b, before: before.blocks[h], ranks: ranks}
		for member, origin := range b.origins {
			v.addUp(&tallies[origin], member, interval)
		}
	}
	for rank, t := range tallies {
		r := RankActivity{Rank: rank, State: ranks[rank].State, Calls: t.calls / a.Seconds, Bytes: t.bytes / a.Seconds}
		if r.State == Running { // Any other may be stuck in a wait that is over.
			r.Waiting = min(max(t.waited.Seconds()/a.Seconds, 0), 1)
			r.WaitingFor = shares(r.Waiting, t.blame)
		}
		a.Ranks = append(a.Ranks, r)
	}
	a.judge()
	return a
}

// addUp adds to t what a member has done since the earlier sample.
func (v view) addUp(t *tally, member int, interval time.Duration) {
	now := v.total(member)
	var was total
	if v.before != nil {
		was = v.before.total(member)
	}
	t.calls += float64(now.calls - min(was.calls, now.calls))
	t.bytes += float64(now.bytes - min(was.bytes, now.bytes))
	t.waited += now.inStep + now.inMail - was.inStep - was.inMail

	if t.blame == nil {
		t.blame = map[int]time.Duration{}
	}
	var absent []int
	for peer, origin := range v.origins {
		d := time.Duration(v.waits[member][peer].Load())
		if v.before != nil {
			d -= time.Duration(v.before.waits[member][peer].Load())
		}
		t.waited += d
		t.blame[origin] += min(d, interval)
		if int32(v.steps[peer]-v.steps[member]) < 0 {
			absent = append(absent, origin)
		}
		if int64(peer) == v.members[member].Meter.MailPeer.Load() {
			t.blame[origin] += min(now.inMail, interval)
		}
	}
	for _, origin := range absent {
		t.blame[origin] += min(now.inStep, interval) / time.Duration(len(absent))
	}
}

// A total is what a member has done so far, and how long its waits in progress have lasted.
type total struct {
	calls, bytes   uint64
	inStep, inMail time.Duration
}

func (b *block) total(member int) total {
	m := b.members[member]
	lasted := func(since int64) time.Duration {
		if since == 0 {
			return 0
		}
		return max(b.at-time.Duration(since), 0)
	}
	return total{
		m.Trace.Ended + m.Meter.Messages, m.Meter.Bytes + m.Meter.MessageBytes,
		lasted(m.Meter.StepSince.Load()), lasted(m.Meter.MailSince.Load()),
	}
}

// shares divides whole in proportion to the times.
func shares(whole float64, times map[int]time.Duration) (out []Share) {
	var sum time.Duration
	for _, d := range times {
		sum += max(d, 0)
	}
	for rank, d := range times {
		if d > 0 && whole > 0 {
			out = append(out, Share{rank, whole * float64(d) / float64(sum)})
		}
	}
	slices.SortFunc(out, func(a, b Share) int { return cmp.Or(cmp.Compare(b.Share, a.Share), a.Rank-b.Rank) })
	return out
}

// A straggler is busy for longer than every other rank. The scheduler alone can give a rank
// a lead of 7% for a second, so a slight lead counts only if most waits are for that rank,
// and the others differ less among themselves.
const (
	clearLead  = 0.12 // of its busy time
	slightLead = 0.05
	leastLead  = 0.03 // of all the time
	mostWaits  = 1.5  // times those for any other rank
)

// judge names the straggler, if there is one. Being waited for is not enough: some rank
// is always last, and ranks that share CPUs wait for each other most of the time.
func (a *Activity) judge() {
	a.Summary = "no one rank is holding up the others"
	ranks := slices.DeleteFunc(slices.Clone(a.Ranks), func(r RankActivity) bool { return r.State == Closed || r.State == Dead })
	if len(ranks) < 2 {
		return
	}
	slices.SortStableFunc(ranks, func(a, b RankActivity) int { return cmp.Compare(a.Waiting, b.Waiting) })
	suspect, others := ranks[0], ranks[1:]
	waitsFor := make([]float64, len(a.Ranks))
	for _, r := range ranks {
		for _, s := range r.WaitingFor {
			waitsFor[s.Rank] += s.Share
		}
	}
	var waiting, rival float64
	for _, r := range others {
		waiting, rival = waiting+r.Waiting/float64(len(others)), max(rival, waitsFor[r.Rank])
	}
	lead, needed := others[0].Waiting-suspect.Waiting, clearLead
	if waitsFor[suspect.Rank] >= mostWaits*rival && lead > others[len(others)-1].Waiting-others[0].Waiting {
		needed = slightLead
	}
	if min(lead, waitsFor[suspect.Rank]) >= max(leastLead, needed*(1-suspect.Waiting)) {
		a.Straggler = &suspect.Rank
		a.Summary = fmt.Sprintf("rank %d is the straggler: it waits %.0f%% of the time, and the others %.0f%%", suspect.Rank, 100*suspect.Waiting, 100*waiting)
	}
}
