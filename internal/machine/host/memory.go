package host

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/huddle/huddle/internal/machine/bytesize"
)

// A Limit bounds this process's memory.
type Limit struct {
	Name        string // "machine memory", "cgroup /a/b", AddressSpace or FileSize
	Bytes, Free int64
}

// Names of the limits that come from ulimit.
const (
	AddressSpace = "ulimit -v"
	FileSize     = "ulimit -f" // applies to each file alone, so all of it is free
)

// MemoryLimits returns the limits that are set. Off Linux it knows of none.
//
// With HUDDLE_OVERCOMMIT=1, the user vouches that the system will find room, in swap or
// in a cache that it does not report. Then only the hard limits count, as if all free.
func MemoryLimits() []Limit {
	return memoryLimits(system, addressLimit(), FileLimit(), os.Getenv("HUDDLE_OVERCOMMIT") == "1")
}

// CheckMemory returns nil if that many more bytes fit in the machine, the
// cgroups and the address space. Its error has no package prefix.
func CheckMemory(bytes int64) error { return checkMemory(MemoryLimits(), bytes) }

func checkMemory(limits []Limit, bytes int64) error {
	exceeded := slices.DeleteFunc(slices.Clone(limits), func(l Limit) bool { return l.Name == FileSize || bytes <= l.Free })
	if len(exceeded) == 0 {
		return nil
	}
	tightest := slices.MinFunc(exceeded, func(a, b Limit) int { return cmp.Compare(a.Free, b.Free) })
	return fmt.Errorf("%d bytes (%s) do not fit in %s: the limit is %d bytes (%s), with %s free; ask for less or raise the limit",
		bytes, bytesize.Format(bytes), tightest.Name, tightest.Bytes, bytesize.Format(tightest.Bytes), bytesize.Format(tightest.Free))
}

// unlimited is the least value that means no limit. Version 1 cgroups write
// none as the largest multiple of the page size.
const unlimited = 1 << 62

func memoryLimits(sys fs.FS, addressSpace, fileSize uint64, overcommit bool) []Limit {
	var limits []Limit
	add := func(name string, bytes, used int64) {
		if overcommit && name != AddressSpace {
			used = 0
		}
		if bytes < unlimited {
			limits = append(limits, Limit{Name: name, Bytes: bytes, Free: min(max(bytes-used, 0), bytes)})
		}
	}
	if info := readTable(sys, "proc/meminfo"); info["MemTotal"] > 0 {
		free, ok := info["MemAvailable"]
		if !ok {
			free = info["MemFree"] + info["Active(file)"] + info["Inactive(file)"]
		}
		add("machine memory", info["MemTotal"], info["MemTotal"]-free-zfsCache(sys))
	}
	chain := cgroups(sys, "memory")
	for i, g := range chain {
		hard, high, used := cgroupMemory(sys, g, i == len(chain)-1)
		add("cgroup "+g.name, hard, used)
		if high < hard && !overcommit {
			add("memory.high of cgroup "+g.name, high, used)
		}
	}
	if addressSpace < unlimited {
		add(AddressSpace, int64(addressSpace), readTable(sys, "proc/self/status")["VmSize"])
	}
	if fileSize < unlimited {
		add(FileSize, int64(fileSize), 0)
	}
	return limits
}

// zfsCache returns how much ZFS would give back. Linux does not count it as available.
func zfsCache(sys fs.FS) int64 {
	arc := readTable(sys, "proc/spl/kstat/zfs/arcstats")
	return max(arc["size"]-arc["c_min"], 0)
}

// cgroupMemory returns a cgroup's limits, and its use without the file cache
// that the kernel would reclaim. Shared memory is not on the file lists, so it
// counts as used. Above high the kernel kills nobody, but with nothing to reclaim it
// slows the processes almost to a halt.
func cgroupMemory(sys fs.FS, g cgroup, outermost bool) (hard, high, used int64) {
	hardFile, usedFile, prefix := "/memory.max", "/memory.current", ""
	if g.v1 {
		hardFile, usedFile, prefix = "/memory.limit_in_bytes", "/memory.usage_in_bytes", "total_"
	}
	limit := func(file string) int64 {
		if n, ok := readNumber(sys, g.dir+file); ok {
			return n
		}
		return unlimited
	}
	hard, high = limit(hardFile), limit("/memory.high")
	if min(hard, high) >= unlimited && (!outermost || !g.v1) {
		return unlimited, unlimited, 0
	}
	stat := readTable(sys, g.dir+"/memory.stat")
	if hidden, ok := stat["hierarchical_memory_limit"]; ok && outermost {
		hard = min(hard, hidden) // set by an ancestor outside the container
	}
	used, _ = readNumber(sys, g.dir+usedFile)
	return hard, high, used - stat[prefix+"active_file"] - stat[prefix+"inactive_file"] - stat["slab_reclaimable"]
}
