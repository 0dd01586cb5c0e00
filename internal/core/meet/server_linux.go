package meet

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/huddle/huddle/internal/core/fault"
)

const (
	// linger is how long a meeting with a mismatch stays open for the absent
	// ranks, which would otherwise wait for peers that have been and gone.
	linger = time.Second
	// Rosters go out no more often than this times the number of clients, which
	// bounds their cost in a large job.
	rosterPause = 500 * time.Microsecond
)

// A server is the state of a meeting, kept by the rank that holds the address.
type server struct {
	cfg      Config
	size     int              // the largest that any rank has claimed
	present  map[int]int      // the process that first claimed each rank
	infos    [][]byte         // by rank
	clients  []*client        // those admitted
	mismatch *Error           // the first one; it outranks any later failure
	closing  <-chan time.Time // fires when a mismatch has lingered enough
}

func newServer(cfg Config) *server {
	s := &server{cfg: cfg, size: cfg.Size, present: map[int]int{cfg.Rank: os.Getpid()}, infos: make([][]byte, cfg.Size)}
	s.infos[cfg.Rank] = cfg.Info
	return s
}

func (s *server) serve(ctx context.Context, l *listener, create createFunc) ([]*os.File, error) {
	events, hangUp := l.events()
	defer hangUp()
	failed := s.gather(ctx, events)
	l.release()
	if failed = cmp.Or(s.mismatch, failed); failed != nil {
		return nil, s.fail(failed)
	}
	return s.handOut(ctx, create)
}

// gather admits ranks until all are present or one of them is gone.
func (s *server) gather(ctx context.Context, events <-chan event) *Error {
	var rosterDue <-chan time.Time
	for len(s.present) < s.size {
		select {
		case e := <-events:
			if failed := s.handle(e); failed != nil {
				return failed
			}
			if rosterDue == nil {
				rosterDue = time.After(time.Duration(len(s.clients)) * rosterPause)
			}
		case <-rosterDue:
			rosterDue = nil
			s.sendRosters()
		case <-s.closing:
			return s.mismatch
		case <-ctx.Done():
			return s.gaveUp(s.cfg.Rank, context.Cause(ctx).Error())
		}
	}
	return nil
}

func (s *server) handle(e event) *Error {
	switch c := e.client; {
	case c == nil:
		return s.cannot("accept more ranks", e.err)
	case !c.admitted:
		switch {
		case e.err != nil:
		case e.msg.verb == hello:
			s.admit(c, e.msg)
		case e.msg.verb == report, e.msg.verb == excuse:
			return s.ended(e.msg)
		}
	case e.err == nil && e.msg.verb == more:
		c.ready = true
	case e.err == nil && e.msg.verb == leave:
		return s.gaveUp(c.rank, string(e.msg.body))
	default:
		return lost(c.rank, s.absent())
	}
	return nil
}

// admit lets in even a rank that disagrees, so that it learns why with the rest.
func (s *server) admit(c *client, m message) {
	absent := slices.DeleteFunc(s.absent(), func(rank int) bool { return rank == m.rank })
	if c.send(message{verb: roster, rank: s.cfg.Rank, absent: absent}) != nil {
		c.close() // it went before its hello was read, and may be back
		return
	}
	if mismatch := s.compare(c, m); mismatch == nil {
		s.infos[m.rank] = m.body
	} else if s.mismatch == nil {
		s.mismatch, s.closing = mismatch, time.After(linger)
	}
	s.size = max(s.size, m.size)
	s.present[m.rank] = c.pid
	c.admitted, c.rank, c.told = true, m.rank, len(s.present)
	s.clients = append(s.clients, c)
	s.cfg.idle.Renew()
}

// ended acts on a launcher's word. That is not about a meeting of another size,
// and the connection of a rank that is present speaks for itself.
func (s *server) ended(m message) *Error {
	absent := s.absent()
	ranks := slices.DeleteFunc(m.ranks, func(rank int) bool { return !slices.Contains(absent, rank) })
	if m.size != s.cfg.Size || len(ranks) == 0 {
		return nil
	}
	if m.verb == report {
		return &Error{Kind: Lost, Ranks: ranks, Absent: absent, Err: fmt.Errorf("%s ended without joining", fault.Have(ranks))}
	}
	for _, rank := range ranks {
		s.present[rank], s.infos[rank] = 0, s.cfg.Info
	}
	return nil
}

// compare returns how a newcomer disagrees with those present, or nil.
func (s *server) compare(c *client, m message) *Error {
	e := &Error{Kind: Mismatch, Ranks: slices.Compact([]int{min(s.cfg.Rank, m.rank), max(s.cfg.Rank, m.rank)})}
	pid, claimed := s.present[m.rank]
	switch {
	case m.version != s.cfg.Version:
		e.Err = fmt.Errorf("ranks disagree on the layout version: rank %d has %d, rank %d has %d; build all ranks with one version of huddle",
			s.cfg.Rank, s.cfg.Version, m.rank, m.version)
	case m.size != s.cfg.Size:
		e.Err = fmt.Errorf("ranks disagree on the size: rank %d has %d, rank %d has %d; give all ranks one size, and concurrent jobs different names",
			s.cfg.Rank, s.cfg.Size, m.rank, m.size)
	case claimed:
		var who string
		if pid != 0 && c.pid != 0 {
			who = fmt.Sprintf(" (pids %d and %d)", pid, c.pid)
		}
		e.Ranks = []int{m.rank}
		e.Err = fmt.Errorf("two processes claim rank %d%s; give each its own rank, and concurrent jobs different names", m.rank, who)
	default:
		return nil
	}
	return e
}

func (s *server) sendRosters() {
	m := message{verb: roster, rank: s.cfg.Rank, absent: s.absent()}
	for _, c := range s.clients {
		if c.ready && c.told != len(s.present) {
			c.ready, c.told = false, len(s.present)
			_ = c.send(m) // its reader reports a client that is gone
		}
	}
}

func (s *server) absent() []int {
	var ranks []int
	for rank := range s.cfg.Size {
		if _, ok := s.present[rank]; !ok {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func (s *server) gaveUp(rank int, cause string) *Error {
	absent := s.absent()
	err := fmt.Errorf("rank %d gave up waiting for %s: %s", rank, fault.Names(absent), cause)
	return &Error{Kind: Aborted, Ranks: []int{rank}, Absent: absent, Err: err}
}

func (s *server) cannot(do string, err error) *Error {
	return &Error{Kind: Aborted, Ranks: []int{s.cfg.Rank}, Err: fmt.Errorf("rank %d cannot %s: %w", s.cfg.Rank, do, err)}
}

// fail tells every client that is still there, and returns e.
func (s *server) fail(e *Error) error {
	m := message{verb: failure, kind: e.Kind, ranks: e.Ranks, absent: e.Absent, body: []byte(e.Error())}
	for _, c := range s.clients {
		_ = c.send(m)
	}
	return e
}
