package supervise

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	readSize = 16 << 10
	// maxLine bounds what is held back for one stream. A longer line is written
	// in pieces, and is broken only if another stream writes in between.
	maxLine = 1 << 20
	// holdFor is how long a progress bar or a prompt is held back, in case its line ends.
	holdFor = 50 * time.Millisecond
	// A read this long is taken for a full buffer of the rank's, which ends anywhere.
	fullBuffer = 4096
)

// console is the launcher's own output. One lock covers standard output and
// standard error, since they are often the same file.
type console struct {
	mu sync.Mutex
	// Whose last write did not end a line. Standard output without prefixes may
	// be data, so it is kept apart: nothing on standard error breaks its lines.
	midLine, midData *stream
	buf              []byte

	lent      atomic.Bool // a rank has the terminal
	muted     atomic.Bool
	err       atomic.Pointer[error] // the first write that failed, logs included
	closed    chan struct{}         // nobody reads the output any more
	closeOnce sync.Once
}

func newConsole() *console { return &console{closed: make(chan struct{})} }

// show writes text from s, with its prefix before each line, and each redrawing of one.
func (c *console) show(s *stream, text []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.muted.Load() {
		return
	}
	open := &c.midLine
	if s.data {
		open = &c.midData
	}
	if *open != s && s.midLine { // Another stream has ended its line for it.
		text, s.midLine, s.prefixed = bytes.TrimPrefix(text, []byte{'\n'}), false, false
		if len(text) == 0 {
			return
		}
	}
	if *open != nil && *open != s {
		c.write((*open).dst, []byte{'\n'})
	}
	c.buf = c.buf[:0]
	for line := range bytes.Lines(text) {
		for part := range bytes.SplitAfterSeq(line, []byte{'\r'}) {
			if len(part) == 0 {
				continue
			}
			if !s.prefixed && part[0] != '\r' && (part[0] != '\n' || !s.midLine) {
				c.buf = append(c.buf, s.prefix...)
			}
			c.buf = append(c.buf, part...)
			last := part[len(part)-1]
			s.midLine, s.prefixed = last != '\n', last != '\n' && last != '\r'
		}
	}
	if *open = nil; s.midLine {
		*open = s
	}
	c.write(s.dst, c.buf)
}

// write notes an error and goes on: a full disk is no reason to lose a job.
func (c *console) write(w io.Writer, text []byte) {
	var err error
	if c.lent.Load() { // After "stty tostop", the write would stop the launcher.
		fromBackground(func() { _, err = w.Write(text) })
	} else {
		_, err = w.Write(text)
	}
	if err == nil {
		return
	}
	c.err.CompareAndSwap(nil, new(err))
	if errors.Is(err, unix.EPIPE) {
		c.closeOnce.Do(func() { close(c.closed) })
	}
}

// failure returns nil if all the output was written.
func (c *console) failure() *Failure {
	select {
	case <-c.closed:
		return &Failure{NoRank, statusSignal + int(unix.SIGPIPE), fmt.Errorf("the job's output was closed: %w", unix.EPIPE)}
	default:
	}
	if err := c.err.Load(); err != nil {
		return failed("some of the job's output was lost: %w", *err)
	}
	return nil
}

// stream is the standard output or standard error of one rank.
type stream struct {
	console *console
	dst     io.Writer // nil if the rank is not shown
	log     io.Writer // nil if it is not logged
	prefix  string
	data    bool // standard output without a prefix

	midLine, prefixed bool // what has been shown; under the console's lock

	mu      sync.Mutex
	watched bool        // someone at a terminal may be waiting for an unfinished line
	held    []byte      // of the current line
	begun   bool        // that line is not empty
	redrawn bool        // it has a carriage return, as a progress bar does
	timer   *time.Timer // shows what is held; nil unless it is running
}

// carry passes on all of src, and closes it. Lines go whole, except for progress bars and
// what is watched.
func (s *stream) carry(src io.ReadCloser) {
	defer src.Close()
	buf := make([]byte, readSize)
	for {
		n, err := src.Read(buf)
		s.mu.Lock()
		s.add(buf[:n])
		if err != nil {
			// Without a prefix the output may not be text, and is left as it is.
			if s.begun && s.prefix != "" {
				s.held = append(s.held, '\n')
			}
			s.release()
		}
		s.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (s *stream) add(text []byte) {
	rest := text[bytes.LastIndexByte(text, '\n')+1:]
	if len(rest) < len(text) {
		s.held = append(s.held, text[:len(text)-len(rest)]...)
		s.release()
		s.begun, s.redrawn = false, false
	}
	if len(rest) == 0 {
		return
	}
	s.held = append(s.held, rest...)
	s.begun, s.redrawn = true, s.redrawn || bytes.IndexByte(rest, '\r') >= 0
	switch {
	case len(s.held) > maxLine:
		s.release()
	case s.timer == nil && (s.redrawn || s.watched && len(text) < fullBuffer):
		var timer *time.Timer
		timer = time.AfterFunc(holdFor, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.timer == timer {
				s.release()
			}
		})
		s.timer = timer
	}
}

// hurry makes s watched, and shows what it holds.
func (s *stream) hurry() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watched = true
	s.release()
}

func (s *stream) release() {
	s.emit(s.held)
	s.held, s.timer = s.held[:0], nil
}

func (s *stream) emit(text []byte) {
	if len(text) == 0 {
		return
	}
	if s.log != nil {
		s.console.write(s.log, text)
	}
	if s.dst != nil {
		s.console.show(s, text)
	}
}
