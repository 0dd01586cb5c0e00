package supervise

import (
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/huddle/huddle/internal/machine/host"
	"golang.org/x/sys/unix"
)

func mask(cpus []int) unix.CPUSetDynamic {
	set := unix.NewCPUSet(slices.Max(cpus) + 1)
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	return set
}

// onCPUs calls fork with the calling thread confined to cpus, so that the child
// is born there and none of its threads escapes. With no cpus it just calls fork.
func onCPUs(cpus []int, fork func() error) error {
	if len(cpus) == 0 {
		return fork()
	}
	before, err := host.ThreadCPUs(0)
	if err != nil {
		return err
	}
	if err := unix.SchedSetaffinityDynamic(0, mask(cpus)); err != nil {
		return os.NewSyscallError("sched_setaffinity", err)
	}
	defer func() { _ = unix.SchedSetaffinityDynamic(0, mask(before)) }() // a wider set than one just accepted
	return fork()
}

// readCores groups cpus into cores, ordered so that cores that share a cache are
// adjacent. sys is /sys/devices/system/cpu; where it is silent, each CPU counts
// as a core and the order is by number.
func readCores(sys fs.FS, cpus []int) [][]int {
	// A CPU's address is its package, its caches from the outermost, and its
	// core. Caches and cores are known by their lowest CPU.
	const levels = 4
	address := make(map[int][]int)
	for _, cpu := range cpus {
		dir := fmt.Sprintf("cpu%d/", cpu)
		at := make([]int, levels+2)
		at[0] = firstNumber(sys, dir+"topology/physical_package_id", 0)
		caches, _ := fs.Glob(sys, dir+"cache/index*") // the pattern is well formed
		for _, cache := range caches {
			if level := firstNumber(sys, cache+"/level", 0); level >= 1 && level <= levels {
				at[1+levels-level] = firstNumber(sys, cache+"/shared_cpu_list", 0)
			}
		}
		at[levels+1] = firstNumber(sys, dir+"topology/thread_siblings_list", cpu)
		address[cpu] = at
	}
	compare := func(a, b int) int { return slices.Compare(address[a], address[b]) }
	var cores [][]int
	sorted := slices.SortedStableFunc(slices.Values(cpus), compare)
	for i, cpu := range sorted {
		if i == 0 || compare(sorted[i-1], cpu) != 0 {
			cores = append(cores, nil)
		}
		cores[len(cores)-1] = append(cores[len(cores)-1], cpu)
	}
	return cores
}

// firstNumber returns the number that a file such as "4-7,12-15" begins with.
func firstNumber(sys fs.FS, path string, otherwise int) int {
	text, _ := fs.ReadFile(sys, path)
	_, _ = fmt.Sscanf(string(text), "%d", &otherwise) // A failure leaves it as it is.
	return otherwise
}

// place returns the CPUs of each rank. Ranks get equal runs of whole cores while
// there are enough, since a collective is as slow as its slowest rank. Beyond
// that, neighbours share a core, and then a CPU.
func place(cores [][]int, size int) [][]int {
	places := make([][]int, size)
	cpus := slices.Concat(cores...)
	share := len(cores) / size
	for rank := range places {
		if share > 0 {
			places[rank] = slices.Concat(cores[rank*share : (rank+1)*share]...)
		} else {
			places[rank] = []int{cpus[rank*len(cpus)/size]}
		}
	}
	return places
}
