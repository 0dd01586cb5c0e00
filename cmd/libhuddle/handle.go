//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"sync"
	"sync/atomic"
)

// lastHandle numbers comms and works together and never repeats, so that a stale handle,
// or one of the wrong kind, is never found.
var lastHandle atomic.Uintptr

// A table holds what C refers to by number.
type table[T any] struct {
	entries sync.Map                     // of *entry[T], by id
	recent  [64]atomic.Pointer[entry[T]] // in front of entries, by the id's low bits
}

type entry[T any] struct {
	id    C.uintptr_t
	value atomic.Pointer[T] // nil once it has been taken
}

func (t *table[T]) add(v *T) C.uintptr_t {
	id := C.uintptr_t(lastHandle.Add(1))
	t.put(id, v)
	return id
}

func (t *table[T]) put(id C.uintptr_t, v *T) {
	e := &entry[T]{id: id}
	e.value.Store(v)
	t.entries.Store(id, e)
}

// get returns nil if there is no such entry. It is only for ids from add, which never come back.
func (t *table[T]) get(id C.uintptr_t) *T {
	slot := &t.recent[id%C.uintptr_t(len(t.recent))]
	e := slot.Load()
	if e == nil || e.id != id {
		found, ok := t.entries.Load(id)
		if !ok {
			return nil
		}
		e = found.(*entry[T])
		slot.Store(e)
	}
	return e.value.Load()
}

// take removes an entry and returns it, or nil.
func (t *table[T]) take(id C.uintptr_t) *T {
	if found, ok := t.entries.LoadAndDelete(id); ok {
		return found.(*entry[T]).value.Swap(nil)
	}
	return nil
}
