//go:build amd64 || arm64

package job

import (
	"math"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Each rank gives one thread, its watcher, a robust futex list. When that thread exits,
// and before the process's memory is freed, the kernel
//
//   - sets Died in the list's one futex, the rank's Life, and
//   - wakes one waiter of the list's pending futex, the job's Alarm, since that is 0.
//
// The watchers all wait on the Alarm. The one that is woken wakes the others, and each
// wakes its own rank's sleepers. A stopped process is in no futex's queue, so it cannot
// hold up the news, and a forked child does not inherit the list.
//
// The news waits for the sleepers' next tick if no watcher is waiting just then, or if
// the kernel is older than 5.5 and does not wake them. An emulator refuses the list.

// robustList is the kernel's robust_list_head, followed by one entry. An entry's futex
// lies offset bytes from it, and of the pending entry nothing else is read.
type robustList struct {
	first, offset, pending uintptr
	entry                  uintptr
}

const (
	robustHeadSize = unsafe.Offsetof(robustList{}.entry)

	futexWaitBitset = 9
	futexWakeBitset = 10
	everyWatcher    = math.MaxUint32
)

type watcher struct {
	*Job
	list     robustList // on the heap, where it does not move
	bit      uint32     // lets it be woken without most of the others
	stopping atomic.Bool
}

// watch starts this rank's watcher. Once stop has returned, neither it nor the kernel
// touches the job's header.
func (j *Job) watch() (stop func()) {
	w := &watcher{Job: j, bit: 1 << (j.Rank % 32)}
	started, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer w.register()()
		close(started)
		w.run()
	}()
	<-started
	return func() {
		w.stopping.Store(true)
		for { // The Alarm never changes, so a wake is lost on a watcher that is about to wait.
			w.wake(w.bit)
			select {
			case <-stopped:
				return
			case <-time.After(time.Millisecond):
			}
		}
	}
}

// register gives the calling thread the list. restore puts back the C library's, if any.
// If the kernel refuses, Life is never marked, and the lock alone tells of a death.
func (w *watcher) register() (restore func()) {
	var old, size uintptr
	_, _, _ = unix.RawSyscall(unix.SYS_GET_ROBUST_LIST, 0, uintptr(unsafe.Pointer(&old)), uintptr(unsafe.Pointer(&size)))

	l, life := &w.list, &w.Header.Ranks[w.Rank].Life
	l.first, l.entry = uintptr(unsafe.Pointer(&l.entry)), uintptr(unsafe.Pointer(l))
	l.offset = uintptr(unsafe.Pointer(life)) - l.first
	l.pending = uintptr(unsafe.Pointer(&w.Header.Alarm)) - l.offset
	life.Store(uint32(unix.Gettid()))
	_, _, _ = unix.RawSyscall(unix.SYS_SET_ROBUST_LIST, uintptr(unsafe.Pointer(l)), robustHeadSize, 0)
	return func() {
		_, _, _ = unix.RawSyscall(unix.SYS_SET_ROBUST_LIST, old, robustHeadSize, 0)
		runtime.KeepAlive(w)
	}
}

func (w *watcher) run() {
	for seen := uint32(0); ; {
		dead := w.countDead()
		if dead > w.Header.Announced.Load() && w.Header.Announced.Swap(dead) != dead {
			w.wake(everyWatcher)
		}
		switch {
		case w.stopping.Load():
			return
		case dead != seen:
			seen = dead
			if f := w.onDeath.Load(); f != nil {
				(*f)()
			}
		case !w.wait():
			time.Sleep(time.Second / 20) // Something has overwritten the Alarm.
		}
	}
}

func (w *watcher) countDead() (dead uint32) {
	for rank := range w.Size {
		if w.Gone(rank) {
			dead++
		}
	}
	return dead
}

// wait sleeps on the Alarm, and reports whether it could.
func (w *watcher) wait() bool {
	_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&w.Header.Alarm)), futexWaitBitset, 0, 0, 0, uintptr(w.bit))
	return errno == 0 || errno == unix.EINTR
}

func (w *watcher) wake(bits uint32) {
	_, _, _ = unix.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&w.Header.Alarm)), futexWakeBitset, math.MaxInt32, 0, 0, uintptr(bits))
}
