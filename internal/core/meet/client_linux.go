package meet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

// lastWord is how long a rank whose context has ended waits for the server to
// say exactly who is absent.
const lastWord = 20 * time.Millisecond

// visit takes part in the meeting served at the other end of c.
func visit(ctx context.Context, cfg Config, c *socket) ([]*os.File, error) {
	if c.send(message{verb: hello, rank: cfg.Rank, size: cfg.Size, version: cfg.Version, body: cfg.Info}) != nil {
		return nil, errRetry
	}
	// Sends fail only on a dead connection, which receive reports.
	defer context.AfterFunc(ctx, func() { c.readUntil(time.Now()) })()
	var latest message // roster
	leaving := false
	for {
		m, files, err := c.receive()
		switch {
		case err == nil && m.verb == grant:
			return files, nil
		case err == nil && m.verb == failure:
			return nil, &Error{Kind: m.kind, Ranks: m.ranks, Absent: m.absent, Err: errors.New(string(m.body))}
		case err == nil && m.verb == roster:
			latest = m
			cfg.idle.Renew()
			_ = c.send(message{verb: more})
		case errors.Is(err, errNoRoom):
			return nil, err
		case errors.Is(err, os.ErrDeadlineExceeded) && !leaving:
			leaving = true
			_ = c.send(message{verb: leave, body: []byte(context.Cause(ctx).Error())})
			c.readUntil(time.Now().Add(lastWord))
		case latest.verb != roster:
			return nil, errRetry
		case !leaving && len(latest.absent) == 0:
			err := fmt.Errorf("rank %d died while setting up the job, which may have begun without this rank", latest.rank)
			return nil, &Error{Kind: Lost, Ranks: []int{latest.rank}, Err: err}
		case !leaving:
			return nil, lost(latest.rank, latest.absent)
		case len(latest.absent) > 0:
			return nil, expired(ctx, cfg, latest.absent)
		default:
			err := fmt.Errorf("all ranks have arrived, but rank %d has not set up the job: %w", latest.rank, ctx.Err())
			return nil, &Error{Kind: Expired, Ranks: []int{latest.rank}, Err: err}
		}
	}
}

// Report tells the meeting of cfg's Name, Dir and Size that ranks have ended. If it is
// waiting for one of them, it fails as Lost. With cfg.Rejoin it goes ahead without them
// instead: their Info is the server's, and their files are closed as if they had died with them.
//
// Report neither waits nor says whether there was a meeting, so a launcher repeats it.
func Report(cfg Config, ranks []int) {
	addr, err := resolve(cfg)
	if err != nil {
		return
	}
	defer addr.dir.Close()
	c, err := addr.dial()
	if err != nil {
		return
	}
	defer c.close()
	m := message{verb: report, size: cfg.Size, ranks: ranks}
	if cfg.Rejoin {
		m.verb = excuse
	}
	_ = c.send(m) // the meeting may be over
}
