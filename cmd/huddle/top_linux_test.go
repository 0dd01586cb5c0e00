//go:build amd64 || arm64

package main

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
)

// watched is the promised JSON, spelt out again so that a renamed field fails here.
type watched struct {
	Name, Summary string
	Seconds       float64
	Straggler     *int
	Ranks         []struct {
		Rank       int
		State      string
		Calls      float64 `json:"calls_per_second"`
		Bytes      float64 `json:"bytes_per_second"`
		Waiting    float64
		WaitingFor []struct {
			Rank  int
			Share float64
		} `json:"waiting_for"`
	}
}

// watchUntil takes samples until one satisfies ok. On a loaded machine, some may not.
func watchUntil(t *testing.T, name string, ok func(watched) bool) watched {
	t.Helper()
	for start := time.Now(); ; {
		o := begin(t, huddle(t, "top", name, "-json", "-interval", "250ms"))()
		var all struct{ Jobs []watched }
		in := json.NewDecoder(strings.NewReader(o.stdout))
		in.DisallowUnknownFields()
		err := in.Decode(&all)
		if err == nil && len(all.Jobs) == 1 && ok(all.Jobs[0]) {
			return all.Jobs[0]
		}
		if time.Since(start) > time.Minute {
			t.Fatalf("still have (%v):\n%s%s", err, o.stdout, o.stderr)
		}
	}
}

func TestTopNamesTheStraggler(t *testing.T) {
	t.Parallel()
	const slow = 2
	procs := hung(t, 4, nil, func(ctx context.Context, c *collective.Comm) error {
		step := 20 * time.Millisecond
		if c.Rank() == slow {
			step += step / 5
		}
		reversed, err := c.Split(ctx, 0, -c.Rank())
		for err == nil {
			time.Sleep(step)
			err = collective.AllReduce(ctx, reversed, make([]int32, 250), collective.Sum)
		}
		return err
	})
	j := watchUntil(t, procs[0].Name, func(j watched) bool {
		r := j.Ranks[0]
		return j.Straggler != nil && *j.Straggler == slow && len(r.WaitingFor) > 0 && r.WaitingFor[0].Rank == slow &&
			r.Calls > 0 && r.Calls < 50 && math.Abs(r.Bytes/r.Calls-1000) < 1
	})
	if !strings.HasPrefix(j.Summary, "rank 2 is the straggler") {
		t.Errorf("the summary is %q", j.Summary)
	}
}

// A patient context notes when a call asks for its deadline, which it does once it has to wait.
type patient struct {
	context.Context
	note func()
}

func (p patient) Deadline() (time.Time, bool) {
	p.note()
	return p.Context.Deadline()
}

// startWaiting starts a receive, and returns once that has looked in vain for a while.
func startWaiting(ctx context.Context, c *collective.Comm, from int) *collective.Work {
	idle := make(chan struct{})
	defer func() { <-idle }()
	return collective.StartRecv[byte](patient{ctx, sync.OnceFunc(func() { close(idle) })}, c, nil, from, 0, nil)
}

func TestTopSeesWaitsInProgress(t *testing.T) {
	t.Parallel()
	procs := hung(t, 3, nil, func(ctx context.Context, c *collective.Comm) error {
		pair, err := c.Split(ctx, c.Rank()%2, -c.Rank())
		switch {
		case err != nil:
		case c.Rank() == 0:
			err = pair.Barrier(ctx)
		case c.Rank() == 2: // The wait that lasts is not the first to begin.
			brief, cancel := context.WithCancel(ctx)
			startWaiting(brief, c, 0)
			lasting := startWaiting(ctx, c, 1)
			cancel()
			err = lasting.Wait()
		}
		return err
	})
	name := procs[0].Name
	watchUntil(t, name, func(j watched) bool {
		waits := func(rank, peer int) bool {
			list := j.Ranks[rank].WaitingFor
			return len(list) == 1 && list[0].Rank == peer && list[0].Share > 0.995
		}
		return waits(0, 2) && waits(2, 1) && j.Ranks[1].Waiting == 0 && j.Straggler != nil && *j.Straggler == 1
	})
	o := begin(t, huddle(t, "top", "-interval", "100ms", name))()
	o.expect(t, 0, "job "+name, "rank 1 is the straggler", "█", "rank 2 (")
	if strings.Contains(o.stdout, "\x1b") {
		t.Errorf("escape sequences off a terminal: %q", o.stdout)
	}
	begin(t, huddle(t, "top", name+"-not"))().expect(t, 1, "no running job named")
}

// mesh returns this rank's row and column among four ranks.
func mesh(ctx context.Context, c *collective.Comm) (row, column *collective.Comm, err error) {
	if row, err = c.Split(ctx, c.Rank()/2, 0); err == nil {
		column, err = c.Split(ctx, c.Rank()%2, 0)
	}
	return row, column, err
}

// Rank 0 shares no group with the slow rank, and waits only for ranks that it has delayed.
func TestTopNamesTheStragglerOfAMesh(t *testing.T) {
	t.Parallel()
	const slow, idleGroups = 3, 40
	procs := hung(t, 4, nil, func(ctx context.Context, c *collective.Comm) error {
		for range idleGroups {
			idle, err := c.Split(ctx, 0, 0)
			if err != nil {
				return err
			}
			defer idle.Close()
		}
		step := 20 * time.Millisecond
		if c.Rank() == slow {
			step += step / 2
		}
		row, column, err := mesh(ctx, c)
		for err == nil {
			time.Sleep(step)
			err = errors.Join(row.Barrier(ctx), column.Barrier(ctx))
		}
		return err
	})
	watchUntil(t, procs[0].Name, func(j watched) bool {
		return len(j.Ranks) == 4 && j.Straggler != nil && *j.Straggler == slow && j.Ranks[0].Calls > 0 && j.Ranks[0].Waiting > 0.2
	})
}
