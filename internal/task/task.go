// Package task runs a caller's function on a goroutine of the library's, and holds
// its outcome.
package task

import (
	"fmt"
	"runtime/debug"
)

// A Result is the outcome of background work. Package collective's Work is defined
// from it, so that the layers above that package can make one too.
type Result struct {
	_    [0]func() // leaves it free to gain any field: programs cannot compare it
	done chan struct{}
	err  error
}

// New returns the Result of work that has not finished.
func New() *Result { return &Result{done: make(chan struct{})} }

// Finish sets the outcome. It is called once.
func (r *Result) Finish(err error) {
	r.err = err
	close(r.done)
}

// Wait returns the outcome once there is one.
func (r *Result) Wait() error {
	<-r.done
	return r.err
}

// Done returns a channel that Finish closes.
func (r *Result) Done() <-chan struct{} { return r.done }

// Finished reports whether Finish has been called.
func (r *Result) Finished() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// Guard calls a rank's f and then done, even if f panics or calls runtime.Goexit,
// which count as crashes and become errors.
func Guard(rank int, f func() error, done func(err error, crashed bool)) {
	var err error
	crashed := true
	defer func() {
		if crashed {
			switch v := recover().(type) {
			case nil:
				err = fmt.Errorf("rank %d called runtime.Goexit", rank)
			case error:
				err = fmt.Errorf("rank %d panicked: %w\n\n%s", rank, v, debug.Stack())
			default:
				err = fmt.Errorf("rank %d panicked: %v\n\n%s", rank, v, debug.Stack())
			}
		}
		done(err, crashed)
	}()
	err = f()
	crashed = false
}
