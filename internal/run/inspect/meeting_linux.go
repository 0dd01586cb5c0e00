package inspect

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/meet"
	"github.com/huddle/huddle/internal/machine/host"
)

// Meetings returns this user's meetings in order of name, as far as their ranks
// were started with HUDDLE_NAME, HUDDLE_RANK and HUDDLE_SIZE.
//
// It connects to none of them. A rank that is in Join holds a packet socket, which
// little else uses, and that of the rank which serves has the meeting's address.
func Meetings() []*Meeting {
	all, served := map[string]*Meeting{}, map[string]*Meeting{}
	for _, pid := range host.Numbered("/proc") {
		name, rank, size, ok := place(pid)
		if !ok {
			continue
		}
		if all[name] == nil {
			all[name] = &Meeting{Name: name}
		}
		m := all[name]
		m.size, m.seen = max(m.size, size), append(m.seen, rank)
		if addresses := packetSockets(pid); addresses != nil {
			m.arrived = append(m.arrived, rank)
			if slices.ContainsFunc(addresses, func(address string) bool { return meet.IsAddress(address, name) }) {
				served[name] = m
			}
		}
	}
	return slices.SortedFunc(maps.Values(served), func(a, b *Meeting) int { return strings.Compare(a.Name, b.Name) })
}

// place returns the place in a job that a process of this user was started with.
func place(pid int) (name string, rank, size int, ok bool) {
	var st unix.Stat_t
	if unix.Stat(fmt.Sprint("/proc/", pid), &st) != nil || int(st.Uid) != os.Geteuid() {
		return "", 0, 0, false
	}
	getenv := host.Getenv(host.Proc, pid)
	_, err := fmt.Sscanf(getenv("HUDDLE_RANK")+" "+getenv("HUDDLE_SIZE"), "%d %d", &rank, &size)
	return strings.TrimSpace(getenv("HUDDLE_NAME")), rank, size, err == nil && 0 <= rank && rank < size && size <= layout.MaxRanks
}

// packetSockets returns the address, which may be empty, of each Unix packet socket
// that a process holds. Its network namespace lists them in lines such as
//
//	0000000044e1edca: 00000002 00000000 00010000 0005 01 1283 @huddle-1000-4f2a
func packetSockets(pid int) (addresses []string) {
	const kind, inode, address = 4, 6, 7
	held := map[string]bool{}
	for _, number := range descriptors(pid, "socket:") {
		held[strings.Trim(number, "[]")] = true
	}
	if len(held) == 0 {
		return nil
	}
	sockets, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/unix", pid))
	packets := fmt.Sprintf("%04X", unix.SOCK_SEQPACKET)
	for line := range strings.Lines(string(sockets)) {
		if words := strings.Fields(line); len(words) > inode && words[kind] == packets && held[words[inode]] {
			addresses = append(addresses, strings.Join(words[address:], " "))
		}
	}
	return addresses
}
