package host

import (
	"os"

	"golang.org/x/sys/unix"
)

// system holds proc and sys.
var system = os.DirFS("/")

func affinity() []int {
	var set unix.CPUSet
	// The main thread's mask: the calling thread may have been pinned on its own.
	if unix.SchedGetaffinity(os.Getpid(), &set) != nil {
		return nil
	}
	var cpus []int
	for cpu, n := 0, set.Count(); len(cpus) < n; cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// inode identifies a cgroup's directory in every mount and cgroup namespace.
func inode(dir string) uint64 {
	var st unix.Stat_t
	if unix.Stat("/"+dir, &st) != nil {
		return 0
	}
	return st.Ino
}

func ulimits() (addressSpace, fileSize uint64) {
	soft := func(resource int) uint64 {
		var l unix.Rlimit
		if unix.Getrlimit(resource, &l) != nil {
			return unlimited
		}
		return l.Cur
	}
	return soft(unix.RLIMIT_AS), soft(unix.RLIMIT_FSIZE)
}
