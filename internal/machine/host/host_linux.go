package host

import (
	"os"

	"golang.org/x/sys/unix"
)

// system holds proc and sys.
var system = os.DirFS("/")

// maxCPUs is the most that Linux can be built for. It refuses a mask that is shorter than its own.
const maxCPUs = 8192

// ThreadCPUs returns the CPUs that a thread may run on. Thread 0 is the caller's.
func ThreadCPUs(thread int) ([]int, error) {
	moving.Lock()
	defer moving.Unlock()
	set := unix.NewCPUSet(maxCPUs)
	if err := unix.SchedGetaffinityDynamic(thread, set); err != nil {
		return nil, os.NewSyscallError("sched_getaffinity", err)
	}
	var cpus []int
	for cpu, n := 0, set.Count(); len(cpus) < n; cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

// inode identifies a cgroup's directory in every mount and cgroup namespace.
func inode(dir string) uint64 {
	var st unix.Stat_t
	if unix.Stat("/"+dir, &st) != nil {
		return 0
	}
	return st.Ino
}

// FileLimit returns ulimit -f, in bytes.
func FileLimit() uint64 { return softLimit(unix.RLIMIT_FSIZE) }

func addressLimit() uint64 { return softLimit(unix.RLIMIT_AS) }

func softLimit(resource int) uint64 {
	var l unix.Rlimit
	if unix.Getrlimit(resource, &l) != nil {
		return unlimited
	}
	return l.Cur
}
