// Package host reports facts about the machine: the CPUs this process may
// use, the sizes of their caches, and the limits on its memory. Where the
// system does not tell, it falls back on defaults and never fails.
// It can also move a thread to another of its CPUs.
package host

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/huddle/huddle/internal/machine/bitmap"
)

// CPUs is the processor time open to a process.
type CPUs struct {
	Allowed []int   // the affinity mask, ascending
	Quota   float64 // the tightest cgroup quota, in CPUs; 0 is none
	Group   uint64  // identifies the cgroup that sets Quota; processes with equal Groups share it
	// Runtime counts the CPUs of Go's own threads. That is more than Allowed where OpenMP has bound
	// the main thread to one place.
	Runtime int
}

// ReadCPUs returns the CPUs of this process.
func ReadCPUs() CPUs {
	// The calling thread may have been pinned on its own, so this asks about the main one.
	allowed, _ := ThreadCPUs(os.Getpid())
	c := CPUs{Allowed: allowed, Runtime: runtime.NumCPU()}
	if len(c.Allowed) == 0 {
		for cpu := range runtime.NumCPU() {
			c.Allowed = append(c.Allowed, cpu)
		}
	}
	var dir string
	if c.Quota, dir = cpuQuota(system); c.Quota > 0 {
		c.Group = inode(dir)
	}
	return c
}

// Usable returns how many threads can run without pause, at least 1. A
// fraction of a CPU does not count: a thread spinning on it is throttled.
func (c CPUs) Usable() int { return c.withinQuota(len(c.Allowed)) }

// UsableByAll is Usable, with the CPUs that only Go's own threads have.
func (c CPUs) UsableByAll() int { return c.withinQuota(max(len(c.Allowed), c.Runtime)) }

func (c CPUs) withinQuota(n int) int {
	if c.Quota > 0 && c.Quota < float64(n) {
		n = int(c.Quota)
	}
	return max(n, 1)
}

// Rations reports whether it is the quota that keeps that many threads from all running.
func (c CPUs) Rations(threads int) bool {
	return c.Quota > 0 && c.Quota < float64(min(threads, len(c.Allowed)))
}

// Union returns what several processes have between them. Masks are merged,
// and the quotas of different cgroups add up.
func Union(all []CPUs) CPUs {
	var union CPUs
	var unmetered []int
	counted := map[uint64]bool{}
	for _, c := range all {
		union.Allowed = append(union.Allowed, c.Allowed...)
		union.Runtime += c.Runtime
		if c.Quota == 0 {
			unmetered = append(unmetered, c.Allowed...)
		} else if !counted[c.Group] {
			counted[c.Group] = true
			union.Quota += c.Quota
		}
	}
	union.Allowed = distinct(union.Allowed)
	if union.Quota > 0 {
		union.Quota += float64(len(distinct(unmetered)))
	}
	return union
}

func distinct(cpus []int) []int {
	slices.Sort(cpus)
	return slices.Compact(cpus)
}

// The encoding is the quota, the group, Runtime, and the mask as a bitmap.
const (
	encodedHead = 18
	encodedMax  = 512
)

// Encode returns c in at most 512 bytes. CPUs numbered 3952 and up are left out.
func (c CPUs) Encode() []byte {
	b := binary.LittleEndian.AppendUint64(nil, math.Float64bits(c.Quota))
	b = binary.LittleEndian.AppendUint64(b, c.Group)
	b = binary.LittleEndian.AppendUint16(b, uint16(c.Runtime))
	leftOut := func(cpu int) bool { return cpu < 0 || encodedHead+cpu/8 >= encodedMax }
	return append(b, bitmap.Of(slices.DeleteFunc(slices.Clone(c.Allowed), leftOut))...)
}

// DecodeCPUs undoes Encode.
func DecodeCPUs(b []byte) (CPUs, error) {
	if len(b) < encodedHead || len(b) > encodedMax {
		return CPUs{}, fmt.Errorf("host: a CPU description of %d bytes is damaged", len(b))
	}
	c := CPUs{
		Allowed: bitmap.Numbers(b[encodedHead:]),
		Quota:   math.Float64frombits(binary.LittleEndian.Uint64(b)),
		Group:   binary.LittleEndian.Uint64(b[8:]),
		Runtime: int(binary.LittleEndian.Uint16(b[16:])),
	}
	if c.Quota < 0 || math.IsNaN(c.Quota) || math.IsInf(c.Quota, 0) {
		return CPUs{}, fmt.Errorf("host: a CPU description with a quota of %v is damaged", c.Quota)
	}
	return c, nil
}

// cpuQuota returns the tightest quota over this process, and the directory
// that sets it. Of equal quotas the outermost wins, since more processes share it.
func cpuQuota(sys fs.FS) (quota float64, dir string) {
	for _, g := range cgroups(sys, "cpu") {
		runs, period, _ := strings.Cut(readText(sys, g.dir+"/cpu.max"), " ")
		if g.v1 {
			runs, period = readText(sys, g.dir+"/cpu.cfs_quota_us"), readText(sys, g.dir+"/cpu.cfs_period_us")
		}
		r, _ := strconv.ParseInt(runs, 10, 64) // "max" and -1 both mean none
		p, _ := strconv.ParseInt(period, 10, 64)
		if r <= 0 || p <= 0 {
			continue
		}
		if q := float64(r) / float64(p); quota == 0 || q <= quota {
			quota, dir = q, g.dir
		}
	}
	return quota, dir
}
