package host

import (
	"io/fs"
	"os"
	"strconv"
	"strings"
)

// Proc is /proc.
var Proc = os.DirFS("/proc")

// Process is what Linux says of a process in /proc/PID/stat.
type Process struct {
	PID           int
	Command       string
	Zombie        bool
	Stopped       bool
	Ending        bool // its first thread is exiting, or has been told to
	Parent, Group int
	Start         string // with the pid, it identifies the process until the next boot
	StoppedBy     int    // the signal, if it is stopped and its parent has not asked; 0 before Linux 5.17
	caught        int    // a bit for each signal up to 31
}

// Catches reports whether the process has a handler for a signal up to 31.
func (p Process) Catches(signal int) bool { return p.caught>>(signal-1)&1 != 0 }

// ReadProcess describes pid, given /proc. It reports false if there is none.
func ReadProcess(proc fs.FS, pid int) (Process, bool) {
	const state, parent, group, flags, start, pending, caught, exitCode = 0, 1, 2, 6, 19, 28, 31, 49 // counted from after the command
	const exiting, killed = 0x4, 1 << (9 - 1)                                                        // PF_EXITING, and SIGKILL's bit
	stat := readText(proc, strconv.Itoa(pid)+"/stat")
	from, to := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')') // a command may hold anything
	fields := strings.Fields(stat[to+1:])
	if from < 0 || to < from || len(fields) <= start {
		return Process{}, false
	}
	number := func(field int) int {
		if field >= len(fields) {
			return 0
		}
		n, _ := strconv.Atoi(fields[field]) // the kernel wrote it
		return n
	}
	p := Process{
		PID: pid, Command: stat[from+1 : to], Zombie: fields[state] == "Z", Stopped: strings.EqualFold(fields[state], "T"),
		Parent: number(parent), Group: number(group), Start: fields[start], caught: number(caught),
		Ending: number(flags)&exiting != 0 || number(pending)&killed != 0,
	}
	if fields[state] == "T" {
		p.StoppedBy = number(exitCode)
	}
	return p, true
}

// Getenv looks variables up in the environment that pid was started with, given /proc.
// That is empty if the process has ended, or is another user's.
func Getenv(proc fs.FS, pid int) func(string) string {
	environ := "\x00" + readText(proc, strconv.Itoa(pid)+"/environ")
	return func(name string) string {
		_, rest, _ := strings.Cut(environ, "\x00"+name+"=")
		value, _, _ := strings.Cut(rest, "\x00")
		return value
	}
}

// Numbered returns the numbers that a directory of /proc lists: processes, threads or descriptors.
func Numbered(dir string) (numbers []int) {
	entries, _ := os.ReadDir(dir) // Its process may have ended.
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
