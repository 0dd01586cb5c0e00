package region

import (
	"cmp"
	"sync"
)

// Hold keeps the region that b lies in mapped, until [Region.Release]. It returns nil if
// there is none.
func Hold(b []byte) *Region {
	r := Find(b)
	if r != nil {
		r.holds.Add(1)
	}
	return r
}

// Release ends a hold, and frees r if that was the last. It does nothing if r is nil.
func (r *Region) Release() {
	if r != nil && r.holds.Add(-1) == 0 && r.remove() {
		r.Free()
	}
}

// A Task is work whose buffers are unknown, so that it may use any region older than itself.
type Task struct {
	began        uint64
	older, newer *Task
	waiting      *waiter // for this task, and then for the older ones
}

// A waiter is a call of [Region.AfterTasks], and the top of a skew heap of them: no waiter
// below it is for a newer region. A task that ends hands its whole heap to the one before it,
// so the order in which tasks end makes no difference to the cost.
type waiter struct {
	born        uint64
	then        func()
	left, right *waiter
}

var (
	clock  uint64 // orders regions and tasks
	newest *Task  // of those that have not ended
	tasks  = sync.Pool{New: func() any { return new(Task) }}
)

func tick() uint64 {
	clock++
	return clock
}

// HoldAll begins a Task, which lasts until [Task.Release]. It returns nil if there is
// nothing to hold.
func HoldAll() *Task {
	if list.Load() == nil {
		return nil
	}
	t := tasks.Get().(*Task)
	mu.Lock()
	defer mu.Unlock()
	*t = Task{began: tick(), older: newest}
	if newest != nil {
		newest.newer = t
	}
	newest = t
	return t
}

// Release ends t, unless it is nil. It is called once.
func (t *Task) Release() {
	if t == nil {
		return
	}
	mu.Lock()
	if t.older != nil {
		t.older.newer = t.newer
	}
	if t.newer != nil {
		t.newer.older = t.older
	} else {
		newest = t.older
	}
	t.older.takeAndUnlock(t.waiting)
	*t = Task{}
	tasks.Put(t)
}

// AfterTasks calls then once the tasks that began between r's Add and now have ended.
func (r *Region) AfterTasks(then func()) {
	mu.Lock()
	newest.takeAndUnlock(&waiter{born: r.born, then: then})
}

// takeAndUnlock gives t, which may be nil, the waiters whose regions it may be using. It calls
// the others, once it has unlocked mu.
func (t *Task) takeAndUnlock(heap *waiter) {
	var ready []func()
	for ; heap != nil && (t == nil || t.began < heap.born); heap = merge(heap.left, heap.right) {
		ready = append(ready, heap.then)
	}
	if t != nil {
		t.waiting = merge(t.waiting, heap)
	}
	mu.Unlock()
	for _, then := range ready {
		then()
	}
}

// merge joins two heaps, in amortised logarithmic time.
func merge(a, b *waiter) *waiter {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	if a.born < b.born {
		a, b = b, a
	}
	a.left, a.right = merge(a.right, b), a.left
	return a
}
