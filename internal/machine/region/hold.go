package region

import "sync"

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
	if r != nil && r.holds.Add(-1) == 0 && r.Remove() {
		r.Free()
	}
}

// A Task is work whose buffers are unknown, so that it may use any region older than itself.
type Task struct {
	began        uint64
	older, newer *Task
	waiting      []waiter // for this task, and then for the older ones
}

type waiter struct {
	born uint64
	then func()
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
	var ready []waiter
	for _, w := range t.waiting {
		if !t.older.delays(w) {
			ready = append(ready, w)
		}
	}
	*t = Task{}
	mu.Unlock()
	tasks.Put(t)
	for _, w := range ready {
		w.then()
	}
}

// delays makes w wait for t, and reports true, if t may be using w's region.
func (t *Task) delays(w waiter) bool {
	if t == nil || t.began < w.born {
		return false
	}
	t.waiting = append(t.waiting, w)
	return true
}

// AfterTasks calls then once the tasks that began between r's Add and now have ended.
func (r *Region) AfterTasks(then func()) {
	mu.Lock()
	delayed := newest.delays(waiter{r.born, then})
	mu.Unlock()
	if !delayed {
		then()
	}
}
