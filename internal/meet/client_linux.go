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
	// Sends and deadlines fail only on a dead connection, which receive reports.
	defer context.AfterFunc(ctx, func() { _ = c.file.SetReadDeadline(time.Now()) })()
	var latest message // roster
	leaving := false
	for {
		m, files, err := c.receive()
		switch {
		case err == nil && m.verb == grant:
			return files, nil
		case err == nil && m.verb == failure:
			return nil, m.failure()
		case err == nil && m.verb == roster:
			latest = m
			_ = c.send(message{verb: more})
		case errors.Is(err, errNoRoom):
			return nil, err
		case errors.Is(err, os.ErrDeadlineExceeded) && !leaving:
			leaving = true
			_ = c.send(message{verb: leave, body: []byte(context.Cause(ctx).Error())})
			_ = c.file.SetReadDeadline(time.Now().Add(lastWord))
		case latest.verb != roster:
			return nil, errRetry
		case !leaving:
			return nil, lost(latest.rank, latest.absent)
		case len(latest.absent) > 0:
			return nil, expired(ctx, latest.absent)
		default:
			err := fmt.Errorf("all ranks have arrived, but rank %d has not set up the job: %w", latest.rank, ctx.Err())
			return nil, &Error{Kind: Expired, Ranks: []int{latest.rank}, Err: err}
		}
	}
}
