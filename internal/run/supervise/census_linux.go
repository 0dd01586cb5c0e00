package supervise

import (
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/huddle/huddle/internal/core/launchenv"
	"github.com/huddle/huddle/internal/machine/host"
	"golang.org/x/sys/unix"
)

// census finds the process groups of an attempt's ranks. Each rank starts in one
// of its own, but a wrapper such as timeout(1) or a shell with job control makes
// more. Those are known by a mark in the environment of their processes.
//
// A session for each rank would tell as much, but it takes away the terminal and
// Ctrl-Z. Where the kernel schedules by session, ranks that share a CPU could not
// yield to each other either.
type census struct {
	stem string // a rank's mark, without its number

	mu      sync.Mutex
	first   map[int]int // the rank that began in each group, until that is swept
	taken   time.Time
	members map[int][]host.Process // the live ones, by rank
}

// threadsStopped reports whether all the threads of a process are.
func threadsStopped(pid int) bool {
	tasks := "/proc/" + strconv.Itoa(pid) + "/task"
	return !slices.ContainsFunc(host.Numbered(tasks), func(id int) bool {
		thread, ok := host.ReadProcess(os.DirFS(tasks), id)
		return ok && !thread.Stopped
	})
}

// groups returns the process groups that members are in, and ids, each once.
func groups(members []host.Process, ids ...int) []int {
	for _, m := range members {
		ids = append(ids, m.Group)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (c *census) add(group, rank int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.first[group] = rank
}

func (c *census) remove(group int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.first, group)
}

// running returns the processes that rank had at some time after since.
// Callers share one reading of /proc where they can.
func (c *census) running(rank int, since time.Time) []host.Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.taken.After(since) {
		c.take()
	}
	return c.members[rank]
}

func (c *census) take() {
	c.taken, c.members = time.Now(), map[int][]host.Process{}
	session, _ := unix.Getsid(0) // cannot fail for the caller
	noRanks := []int{0, unix.Getpgrp()}
	rankOf := maps.Clone(c.first) // by group
	var all []host.Process
	for _, pid := range host.Numbered("/proc") { // Without /proc, only the first groups are signalled.
		if s, err := unix.Getsid(pid); err != nil || s != session {
			continue
		}
		// In a container without an init process, zombies stay for ever.
		p, ok := host.ReadProcess(host.Proc, pid)
		if !ok || p.Zombie || slices.Contains(noRanks, p.Group) {
			continue
		}
		all = append(all, p)
		if _, known := rankOf[p.Group]; !known {
			number, ours := strings.CutPrefix(host.Getenv(host.Proc, pid)(launchenv.MarkVariable), c.stem)
			if rank, err := strconv.Atoi(number); ours && err == nil {
				rankOf[p.Group] = rank
			}
		}
	}
	for _, m := range all {
		if rank, ok := rankOf[m.Group]; ok {
			c.members[rank] = append(c.members[rank], m)
		}
	}
}
