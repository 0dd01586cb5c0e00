package mpi

import (
	"container/list"

	"github.com/huddle/huddle/collective"
)

// An inbox has the messages not yet received, oldest first, under each pattern that matches them.
type inbox map[pattern]*list.List

// A pattern is a source and a tag, either of which may be a wildcard.
type pattern struct{ from, tag int }

type filed struct {
	letter
	places [4]*list.Element // in the order of patterns
}

func (l *letter) patterns() [4]pattern {
	from, tag := int(l.from), int(l.tag)
	return [...]pattern{{from, tag}, {from, collective.AnyTag}, {collective.AnySource, tag}, {collective.AnySource, collective.AnyTag}}
}

func (x inbox) add(l letter) {
	f := &filed{letter: l}
	for i, p := range l.patterns() {
		if x[p] == nil {
			x[p] = list.New()
		}
		f.places[i] = x[p].PushBack(f)
	}
}

// first returns the oldest message that matches p, or nil.
func (x inbox) first(p pattern) *filed {
	if x[p] == nil {
		return nil
	}
	return x[p].Front().Value.(*filed)
}

func (x inbox) remove(f *filed) {
	for i, p := range f.patterns() {
		if x[p].Remove(f.places[i]); x[p].Len() == 0 {
			delete(x, p)
		}
	}
}
