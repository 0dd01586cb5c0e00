//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/huddle/huddle/internal/run/bench"
)

// A row is one thing that the contenders race at.
type row struct {
	bench.Case
	ranks int
	whole bool // the whole loop is timed, and huddle is on Alloc memory
}

// A distance is how far apart the two ranks' cores were throughout a turn. A virtual
// machine's host can change it at any moment, and every time between cores with it.
type distance int

const (
	near distance = iota
	far
	ungauged // there are not two ranks
	moved    // the turn counts for nothing
)

// farNanos divides the times of a cache line. On AMD's Zen it takes up to 80 ns between
// cores that share a cache, and over 100 between those that do not.
const farNanos = 90

func distanceOf(before, after float64) distance {
	switch {
	case before == 0:
		return ungauged
	case max(before, after) < farNanos:
		return near
	case min(before, after) > farNanos:
		return far
	}
	return moved
}

// A heat is turns that can be compared with each other.
type heat struct {
	row
	distance
	contender string
}

// results holds the µs of a call in every turn. The first contender is this huddle.
type results struct {
	contenders []contender
	rounds     int
	turns      map[heat][]float64
}

// race keeps all the contenders alive, and in every round gives each a turn at every row,
// in random order. It runs at least the given rounds, and more until d has passed.
func race(ctx context.Context, contenders []contender, rows []row, rounds int, d time.Duration, work string) (all results, err error) {
	room := make(map[int]int)
	for _, r := range rows {
		room[r.ranks] = max(room[r.ranks], bench.Room(r.Case))
	}
	teams := make(map[int][]*team) // by ranks
	for ranks := range room {
		for _, c := range contenders {
			if !c.canRun(ranks) {
				continue
			}
			t := &team{contender: c}
			teams[ranks] = append(teams[ranks], t)
			defer func() {
				if stopErr := t.stop(); stopErr != nil && ctx.Err() == nil {
					err = errors.Join(err, fmt.Errorf("%s on %d ranks: %w", c.name, ranks, stopErr))
				}
			}()
			if err := t.start(ctx, ranks, room[ranks], work); err != nil {
				return all, err
			}
		}
	}

	all = results{contenders: contenders, turns: make(map[heat][]float64)}
	// Round -1 is not counted: in it the teams start, and fault their memory in.
	for round, start := -1, time.Now(); round < rounds || time.Since(start) < d; round++ {
		for _, r := range rows {
			for _, i := range rand.Perm(len(teams[r.ranks])) {
				t := teams[r.ranks][i]
				micros, before, after, err := t.turn(r)
				if err != nil {
					return all, fmt.Errorf("no answer from %s to %s of %d bytes: %w", t.name, r.Call, r.Bytes, errors.Join(ctx.Err(), err))
				}
				if h := (heat{r, distanceOf(before, after), t.name}); round >= 0 {
					all.turns[h] = append(all.turns[h], micros)
				}
			}
		}
		all.rounds = round + 1
	}
	return all, nil
}
