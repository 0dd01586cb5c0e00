package meet

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// helloTimeout is how long a connection may stay silent before it is dropped
// to free its descriptor. A rank that was merely slow connects again.
const helloTimeout = 2 * time.Second

// A client is the server's connection to a process of this user.
type client struct {
	*socket
	pid int

	// Only the server's own goroutine uses these.
	admitted bool
	rank     int
	told     int  // how many ranks were present at its last roster
	ready    bool // it has read that roster
}

// An event is a client's message or the end of its connection. Without a client
// it is the failure of the listener.
type event struct {
	client *client
	msg    message
	err    error
}

// events turns l's connections into one stream of events, so that no client can hold up
// another. The caller releases l, and then calls hangUp to close the connections.
func (l *listener) events() (_ <-chan event, hangUp func()) {
	ctx, cancel := context.WithCancel(context.Background())
	events := make(chan event)
	post := func(e event) bool {
		select {
		case events <- e:
			return true
		case <-ctx.Done():
			return false
		}
	}
	var tasks sync.WaitGroup
	tasks.Go(func() {
		s, err := l.nextConnection(ctx)
		for ; err == nil; s, err = l.nextConnection(ctx) {
			c := &client{socket: s}
			tasks.Go(func() { c.read(ctx, l.addr, post) })
		}
		post(event{err: err})
	})
	return events, func() {
		cancel()
		tasks.Wait()
	}
}

// nextConnection outwaits a shortage of descriptors, since silent connections give theirs back.
func (l *listener) nextConnection(ctx context.Context) (*socket, error) {
	const pause = 10 * time.Millisecond
	for waited := time.Duration(0); ; waited += pause {
		s, err := l.accept()
		passing := errors.Is(err, unix.ECONNABORTED) || errors.Is(err, unix.EMFILE) && waited < helloTimeout*3/2
		if !passing || !sleep(ctx, pause) {
			return s, explain(err)
		}
	}
}

// read posts c's messages until ctx ends, and closes c. It turns other users away unheard.
func (c *client) read(ctx context.Context, addr *address, post func(event) bool) {
	defer c.close()
	pid, err := c.checkPeer(addr)
	if err != nil {
		return
	}
	c.pid = pid
	c.readUntil(time.Now().Add(helloTimeout))
	defer context.AfterFunc(ctx, func() { c.readUntil(time.Now()) })()
	for isRank := false; ; {
		m, files, err := c.receive()
		closeFiles(files)
		c.readUntil(time.Time{})
		isRank = isRank || m.verb == hello
		if !post(event{c, m, err}) || err != nil || !isRank { // A launcher says only one thing.
			return
		}
	}
}
