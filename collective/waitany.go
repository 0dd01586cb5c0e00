package collective

import (
	"reflect"
	"slices"

	"github.com/huddle/huddle/internal/queue"
)

// WaitAny waits until one of the works has finished, and returns its index and its
// error. If several already have, that is the first of them. It skips any that are nil,
// so set a finished one to nil to wait for the next. If all are nil it returns -1.
func WaitAny(works ...*Work) (int, error) {
	i := slices.IndexFunc(works, hasFinished)
	if i < 0 {
		var cases []reflect.SelectCase
		for _, w := range works {
			if w != nil {
				cases = append(cases, receiveFrom(w.Done()))
			}
		}
		if cases == nil {
			return -1, nil
		}
		selectAny(cases)
		i = slices.IndexFunc(works, hasFinished)
	}
	return i, works[i].Wait()
}

func hasFinished(w *Work) bool { return w != nil && (*queue.Work)(w).Finished() }

func receiveFrom(c <-chan struct{}) reflect.SelectCase {
	return reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(c)}
}

// selectAny is reflect.Select without its limit on the number of cases.
func selectAny(cases []reflect.SelectCase) {
	const most = 1<<16 - 1
	if len(cases) > most {
		rest, mine, theirs := slices.Clone(cases[most:]), make(chan struct{}), make(chan struct{})
		defer close(mine)
		go func() {
			selectAny(append(rest, receiveFrom(mine)))
			close(theirs)
		}()
		cases = append(cases[:most], receiveFrom(theirs))
	}
	reflect.Select(cases)
}
