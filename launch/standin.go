package launch

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/supervise"
)

// Under Options.Min, a rank may die before the job has met. The others cannot
// tell it from a slow one, and have no Comm to shrink yet. So the launcher joins
// in its place and leaves at once, and their first call reports the loss.

// standInDelay lets a meeting notice the death before the stand-in arrives, which
// it would otherwise take for a second claim to the rank.
const standInDelay = 200 * time.Millisecond

// standIn returns the launcher's part. If the ranks have already met, nobody
// comes, and its wait ends with the job.
func standIn(job supervise.Job) func(ctx context.Context, name string, rank int) {
	var dir string
	for _, entry := range job.Env {
		if value, ok := strings.CutPrefix(entry, "HUDDLE_DIR="); ok {
			dir = value
		}
	}
	return func(ctx context.Context, name string, rank int) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(standInDelay):
		}
		cfg := collective.Config{Name: name, Rank: rank, Size: job.Size, Timeout: -1, Dir: dir}
		if c, err := joinDespiteLosses(ctx, cfg); err == nil {
			c.Close()
		}
	}
}

// join is a rank's part: it tries again after a loss if stand-ins will come.
func join(ctx context.Context) (*collective.Comm, error) {
	cfg, err := collective.ConfigFromEnv()
	if err != nil {
		return nil, err
	}
	if least, err := strconv.Atoi(os.Getenv("HUDDLE_MIN")); err == nil && least < cfg.Size {
		return joinDespiteLosses(ctx, cfg)
	}
	return collective.JoinEnv(ctx)
}

func joinDespiteLosses(ctx context.Context, cfg collective.Config) (*collective.Comm, error) {
	for {
		if c, err := collective.Join(ctx, cfg); !errors.Is(err, collective.ErrPeerLost) {
			return c, err
		}
	}
}
