package launchenv

import (
	"fmt"
	"io/fs"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/huddle/huddle/internal/machine/host"
)

// A process is this one or an ancestor, with its environment.
type process struct {
	getenv func(string) string
	proc   fs.FS  // /proc
	id     string // unlike PID, it differs between PID namespaces
	host.Process
}

func thisProcess() process {
	namespace, _ := os.Readlink("/proc/self/ns/pid") // Without /proc, the pid has to do.
	id := fmt.Sprint(strings.Trim(namespace, "pid:[]"), "@", os.Getpid())
	return process{os.Getenv, host.Proc, id, host.Process{PID: os.Getpid(), Parent: os.Getppid()}}
}

// ancestors yields the nearest first, each with the environment that it was started with.
func (p process) ancestors() iter.Seq[process] {
	return func(yield func(process) bool) {
		pid := p.Parent
		for range 64 {
			stat, ok := host.ReadProcess(p.proc, pid)
			if !ok || !yield(process{getenv: host.Getenv(p.proc, pid), proc: p.proc, Process: stat}) {
				return
			}
			pid = stat.Parent
		}
	}
}

// ancestor returns the nearest one whose command ends in suffix.
func (p process) ancestor(suffix string) (process, bool) {
	for above := range p.ancestors() {
		if strings.HasSuffix(above.Command, suffix) {
			return above, true
		}
	}
	return process{}, false
}

// file returns one of p's files in /proc, or nothing.
func (p process) file(name string) []byte {
	text, _ := fs.ReadFile(p.proc, fmt.Sprint(p.PID, "/", name))
	return text
}

// Role is the ROLE_NAME among the variables that huddle's launcher sets in imitation of torchrun.
const Role = "huddle"

// get returns a variable. Those that would make that imitation look like another launcher
// read as unset, until they describe another place, in a job of several.
func (p process) get(name string) string {
	same := func(name string) bool { return p.getenv(name) == p.getenv("ROLE_"+name) }
	if slices.Contains([]string{"TORCHELASTIC_RUN_ID", "RANK", "LOCAL_RANK"}, name) &&
		p.getenv("ROLE_NAME") == Role && same("WORLD_SIZE") && (same("RANK") || p.getenv("WORLD_SIZE") == "1") {
		return ""
	}
	return strings.TrimSpace(p.getenv(name))
}

func (p process) has(name string) bool { return p.get(name) != "" }
