package inspect

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/internal/machine/host"
)

// ranks asks the kernel whether each rank is Dead, Stopped or Running.
//
// A rank lives while its byte of the file is locked, which we can see even if its
// process is outside our PID namespace. Its PID in ours is that of whoever holds the
// lock.
func (f *jobFile) ranks(file *os.File, size int) []Rank {
	ranks := make([]Rank, size)
	for rank := range ranks {
		ranks[rank] = Rank{Rank: rank, State: Running}
		query := unix.Flock_t{Type: unix.F_RDLCK, Start: int64(rank), Len: 1}
		if unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &query) == nil && query.Type == unix.F_UNLCK {
			ranks[rank].State = Dead
		}
	}
	for _, d := range slices.CompactFunc(slices.Clone(f.descriptors), func(a, b descriptor) bool { return a.pid == b.pid }) {
		for _, rank := range f.locksOf(d.pid) {
			if stat, ok := host.ReadProcess(host.Proc, d.pid); ok && rank < size {
				ranks[rank].PID = d.pid
				if stat.Stopped && ranks[rank].State == Running {
					ranks[rank].State = Stopped
				}
			}
		}
	}
	return ranks
}

// locksOf returns the ranks whose locks a process holds. It holds each through a mapping
// without access, of the page that has the rank's number:
//
//	7f2b3c1de000-7f2b3c1df000 ---s 00003000 00:01 2051 /memfd:huddle:train (deleted)
func (f *jobFile) locksOf(pid int) (ranks []int) {
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) // It may have ended.
	inode := strconv.FormatUint(f.id.inode, 10)
	for line := range strings.Lines(string(maps)) {
		if words := strings.Fields(line); len(words) > 4 && words[1] == "---s" && words[4] == inode {
			if off, err := strconv.ParseUint(words[2], 16, 31); err == nil {
				ranks = append(ranks, int(off)/os.Getpagesize())
			}
		}
	}
	return ranks
}
