package tune

// A Chooser finds the fastest of a few recipes, which it knows only by number, from the times
// of the calls that use them. It reads no clock and uses no floating point, so ranks that tell
// theirs the same things make the same choices.
//
// Recipe 0 starts as the champion, and each of the others in turn gets a trial:
//
//	champion  . . T . . T T T           . . T T T
//	rival                     . . T T T
//	          rest            trial     check, if the rival leads
//
// Only the calls marked T are timed. The first after a change are not, because they find the
// caches as the other recipe left them. Each three count as their median, so one noisy call
// decides nothing. The rival must beat the champion both before and after, so neither does a
// change in the machine between them. A rival whose first time is far behind must wait for the
// next round.
//
// A rest is as long as the time that the last trial lost, times a factor that grows with every
// round of trials. That falls again when the champion changes, or its time does, but never below
// freshFactor: in a program that pauses, the time moves again and again.
type Chooser struct {
	recipes         int
	settle, watch   int // untimed calls after a change; calls in a rest for each that is timed
	champion, rival int
	turn            int // the last recipe to have a trial in its turn
	factor          int // calls of rest for each call's time that a trial loses
	trials          int // since factor last changed

	former   int  // the champion before this one
	recall   bool // it is to have a trial out of turn
	recalled bool // the last trial was that, and it has not won

	phase  phase
	left   int // calls until the phase ends, if it is a rest, or else until it has made its timed ones
	spare  int // how many of a rest's calls a lower factor would not ask for
	owed   int // timed calls that have yet to be reported
	stale  int // how many of those belong to an earlier phase
	costs  [samples]int64
	count  int   // of costs in this phase
	before int64 // the champion's cost when last measured
	lead   int64 // the rival's, during a check
}

type phase uint8

const (
	resting phase = iota
	trying
	checking
)

const (
	samples = 3
	// A rival must be faster by 1/margin. A cost has moved if it is 1/drift above or below.
	margin, drift = 32, 4
	// The factor of the first round, of one after a change, and of a job that has settled.
	firstFactor, freshFactor, lastFactor = 2, 32, 512
)

// NewChooser returns a Chooser among that many recipes, for calls of about that many bytes.
func NewChooser(recipes, bytes int) Chooser {
	c := Chooser{recipes: recipes, factor: firstFactor, watch: min(max(1<<20/max(bytes, 1), 1), 64)}
	if bytes < 4<<20 { // A longer call soon leaves the last one's traces behind.
		c.settle = 2
	}
	c.begin(resting, c.settle+samples)
	return c
}

// Champion returns the recipe that is thought to be the fastest.
func (c *Chooser) Champion() int { return c.champion }

// Next returns the recipe for the next call, and whether to time it. It changes nothing.
func (c *Chooser) Next() (recipe int, timed bool) {
	switch {
	case c.recipes < 2 || c.paused():
		return c.champion, false
	case c.phase == trying:
		return c.rival, c.left <= samples
	}
	return c.champion, c.left <= samples || c.phase == resting && c.left%c.watch == 0
}

// paused reports whether the phase is waiting for reports. A trial of long calls waits for its first.
func (c *Chooser) paused() bool {
	return c.left == 0 || c.phase == trying && c.settle == 0 && c.count == 0 && c.owed > c.stale
}

// Advance records that a call has been made as Next said. If it was timed, one Report must
// follow. That may come after later calls, but reports must be in order.
func (c *Chooser) Advance() {
	if c.paused() {
		return
	}
	if _, timed := c.Next(); timed {
		c.owed++
	}
	c.left--
}

// Report gives the cost of the earliest timed call that has had none: its time, or time for each
// byte, in any unit that keeps it below 1<<48.
func (c *Chooser) Report(cost int64) {
	c.owed--
	if c.stale > 0 {
		c.stale--
		return
	}
	c.costs[c.count%samples] = max(cost, 1)
	c.count++
	median := max(min(c.costs[0], c.costs[1]), min(max(c.costs[0], c.costs[1]), c.costs[2]))
	done := c.left == 0 && c.owed == 0
	switch {
	case c.phase == trying && c.count == 1 && cost > c.before+c.before/drift:
		c.rest(cost)
	case c.count < samples:
	case c.phase == resting:
		c.watchChampion(median)
		if done {
			c.challenge(median)
		}
	case c.phase == trying && beats(median, c.before):
		c.lead = median
		c.begin(checking, c.settle+samples)
	case c.phase == trying:
		c.rest(median)
	case beats(c.lead, median):
		c.former, c.champion, c.before = c.champion, c.rival, c.lead
		c.recall, c.recalled = false, false
		c.reopen()
		c.rest(c.lead)
	default:
		c.rest(c.lead)
	}
}

func beats(a, b int64) bool { return a+a/margin < b }

func (c *Chooser) begin(p phase, calls int) { c.phase, c.left, c.stale, c.count = p, calls, c.owed, 0 }

// watchChampion cuts a rest short if the champion's cost has moved. The machine is then probably
// as it was some time before, so the former champion gets the next trial.
func (c *Chooser) watchChampion(cost int64) {
	if c.before == 0 || max(cost, c.before)-min(cost, c.before) <= min(cost, c.before)/drift {
		return
	}
	c.left = max(c.left-c.spare, min(c.left, samples))
	c.before, c.spare, c.recall = cost, 0, c.factor > firstFactor && c.former != c.champion
	c.reopen()
}

// reopen makes trials frequent again.
func (c *Chooser) reopen() {
	if c.factor > firstFactor {
		c.factor, c.trials = freshFactor, 0
	}
}

// challenge starts the next rival's trial, against a champion of that cost. A former champion that
// loses does not keep the others from their turns.
func (c *Chooser) challenge(cost int64) {
	c.before = cost
	c.recalled = c.recall && !c.recalled
	if c.recalled {
		c.rival, c.recall = c.former, false
	} else {
		c.turn = (c.turn + 1) % c.recipes
		if c.turn == c.champion {
			c.turn = (c.turn + 1) % c.recipes
		}
		c.rival = c.turn
	}
	c.begin(trying, c.settle+samples)
}

// rest ends a trial in which the rival had that cost.
func (c *Chooser) rest(cost int64) {
	calls := c.settle + c.count
	// Changing recipes is never free, and no recipe is so bad that it should stop the search.
	lost := min(max(cost-c.before, c.before/16), c.before)
	rest := int(lost * int64(calls*c.factor) / c.before)
	if c.factor > firstFactor { // To a short call, being timed is a loss too.
		rest += 4 * c.watch
	}
	c.begin(resting, c.settle+samples+rest)
	c.spare = max(rest-int(lost*int64(calls*freshFactor)/c.before), 0)
	c.trials++
	if c.trials >= c.recipes-1 {
		c.factor, c.trials = min(max(2*c.factor, freshFactor), lastFactor), 0
	}
}
