package meet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// handOut ends a complete meeting: it makes the files and gives each rank its own.
func (s *server) handOut(ctx context.Context, create createFunc) (own []*os.File, _ error) {
	files, err := create(s.infos)
	defer func() {
		closeFiles(slices.DeleteFunc(slices.Concat(files...), func(f *os.File) bool { return slices.Contains(own, f) }))
	}()
	if err != nil {
		return nil, s.fail(s.cannot("set up the job", err))
	}
	for _, c := range s.clients {
		if c.told != len(s.present) {
			_ = c.send(message{verb: roster, rank: s.cfg.Rank}) // as in sendFiles, it may have died
		}
	}
	for _, c := range s.clients {
		if err := c.sendFiles(ctx, files[c.rank]); err != nil {
			return nil, s.fail(s.cannot(fmt.Sprintf("send rank %d its files", c.rank), err))
		}
		c.close()
	}
	return files[s.cfg.Rank], nil
}

// sendFiles succeeds for a client that has just died. Other ranks may have left
// with their files already, so all of them must find that death the same way.
func (c *client) sendFiles(ctx context.Context, files []*os.File) error {
	var fds []int
	for _, f := range files {
		fds = append(fds, int(f.Fd()))
	}
	for {
		err := c.send(message{verb: grant}, fds...)
		if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
			return nil
		}
		// A user's descriptors in flight are limited; earlier clients will take theirs.
		if !errors.Is(err, unix.ETOOMANYREFS) || !sleep(ctx, time.Millisecond) {
			return explain(err)
		}
	}
}
