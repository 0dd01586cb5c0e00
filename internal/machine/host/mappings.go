package host

import (
	"bufio"
	"fmt"
	"sync"
)

// Linux limits how many mappings a process has, and the Go runtime dies when it cannot
// get one. So some are left free. A Reserve is the limit divided by their number.
type Reserve int64

const (
	// ForProgram is for memory that the program asks for. It leaves room for the next.
	ForProgram Reserve = 16
	// ForLibrary is for memory that calls need, and leaves room for the runtime.
	ForLibrary Reserve = 32
)

// Counting takes as long as making thousands, so it is done only now and then.
var mappings struct {
	sync.Mutex
	limit, live int64
	since       int64 // the mappings made since the last count
}

// CheckMapping returns nil if this process may make another mapping. Its error has no
// package prefix.
func CheckMapping(r Reserve) error {
	m := &mappings
	m.Lock()
	defer m.Unlock()
	full := func() bool { return m.live >= m.limit-m.limit/int64(r) }
	if full() || m.since >= m.limit/int64(ForProgram) {
		m.limit, m.live = countMappings()
		m.since = 0
	}
	if full() {
		return fmt.Errorf("this process has %d mappings, and vm.max_map_count is %d; use fewer Allocs and slice them, or raise the limit", m.live, m.limit)
	}
	m.live++
	m.since++
	return nil
}

// Unmapped says that a mapping which CheckMapping allowed is gone. Without that, a process near
// the limit would count again after every few.
func Unmapped() {
	mappings.Lock()
	defer mappings.Unlock()
	mappings.live--
}

func countMappings() (limit, count int64) {
	limit, ok := readNumber(system, "proc/sys/vm/max_map_count")
	if !ok {
		return unlimited, 0
	}
	maps, err := system.Open("proc/self/maps")
	if err != nil {
		return unlimited, 0
	}
	defer maps.Close()
	for lines := bufio.NewScanner(maps); lines.Scan(); {
		count++
	}
	return limit, count
}
