package host

import (
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

// tree makes a file system from pairs of name and content.
func tree(pairs ...string) fstest.MapFS {
	sys := fstest.MapFS{}
	for pair := range slices.Chunk(pairs, 2) {
		sys[pair[0]] = &fstest.MapFile{Data: []byte(pair[1] + "\n")}
	}
	return sys
}

func TestNodesOfCPUs(t *testing.T) {
	const dir = "sys/devices/system/node/"
	sys := tree(dir+"node0/cpu0", "", dir+"node2/cpu1", "", dir+"node2/cpulist", "1", dir+"node10/cpu12", "", dir+"node3/memory4", "")
	if got := nodesOfCPUs(sys); !reflect.DeepEqual(got, map[int]int{1: 2, 12: 10}) {
		t.Errorf("got %v", got)
	}
}

var trees = map[string]struct {
	sys      fstest.MapFS
	quota    float64
	quotaDir string
	limits   []Limit
}{
	"nothing mounted": {sys: tree()},
	"version 2, tighter ancestor": {
		sys: tree(
			"proc/meminfo", "MemTotal: 8 kB\nMemFree: 1 kB\nMemAvailable: 6 kB",
			"proc/self/cgroup", "0::/pod/app/leaf",
			"proc/self/mountinfo", `1 0 0:1 / / rw - ext4 /dev/a rw`+"\n"+`2 1 0:2 / /c\040g rw shared:4 - cgroup2 cgroup2 rw`,
			"c g/pod/app/leaf/cpu.max", "max 100000",
			"c g/pod/app/leaf/memory.max", "max",
			"c g/pod/app/cpu.max", "400000 100000",
			"c g/pod/app/memory.max", "5000",
			"c g/pod/app/memory.current", "6000",
			"c g/pod/cpu.max", "75000 50000",
			"c g/pod/memory.max", "9000",
			"c g/pod/memory.current", "7000",
			"c g/pod/memory.stat", "file 900\nshmem 600\nactive_file 100\ninactive_file 200\nslab_reclaimable 10",
		),
		quota: 1.5, quotaDir: "c g/pod",
		limits: []Limit{{"machine memory", 8192, 6144}, {"cgroup /pod/app", 5000, 0}, {"cgroup /pod", 9000, 2310}},
	},
	"version 1 in a container, beside version 2": {
		sys: tree(
			"proc/self/cgroup", "0::/\n5:cpuset:/other\n4:cpu,cpuacct:/docker/a:b\n3:memory:/docker/a:b",
			"proc/self/mountinfo", `2 1 0:2 / /cg/unified rw - cgroup2 cgroup2 rw
3 1 0:3 / /cg/cpuset rw - cgroup cgroup rw,cpuset
4 1 0:4 /docker/a /cg/wrong rw - cgroup cgroup rw,cpu,cpuacct
5 1 0:4 /docker/a:b /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct
6 1 0:5 /docker/a:b /cg/memory rw - cgroup cgroup rw,memory`,
			"cg/cpu/cpu.cfs_quota_us", "50000",
			"cg/cpu/cpu.cfs_period_us", "100000",
			"cg/memory/memory.limit_in_bytes", "9223372036854771712",
			"cg/memory/memory.usage_in_bytes", "3000",
			"cg/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\nhierarchical_memory_limit 4000",
		),
		quota: 0.5, quotaDir: "cg/cpu",
		limits: []Limit{{"cgroup /docker/a:b", 4000, 1500}},
	},
	"version 1, no limits": {sys: tree(
		"proc/self/cgroup", "1:cpu,memory:/",
		"proc/self/mountinfo", "2 1 0:2 / /cg rw - cgroup cgroup rw,cpu,memory",
		"cg/cpu.cfs_quota_us", "-1",
		"cg/cpu.cfs_period_us", "100000",
		"cg/memory.limit_in_bytes", "9223372036854771712",
	)},
	"outside the cgroup namespace": {sys: tree(
		"proc/self/cgroup", "0::/../elsewhere",
		"proc/self/mountinfo", "2 1 0:2 / /cg rw - cgroup2 cgroup2 rw",
		"cg/cpu.max", "100000 100000",
	)},
	"memory.high": {
		sys: tree(
			"proc/self/cgroup", "0::/a/b",
			"proc/self/mountinfo", "2 1 0:2 / /cg rw - cgroup2 cgroup2 rw",
			"cg/a/b/memory.max", "max", "cg/a/b/memory.high", "3000", "cg/a/b/memory.current", "1000",
			"cg/a/memory.max", "8000", "cg/a/memory.high", "9000", "cg/a/memory.current", "2000",
		),
		limits: []Limit{{"memory.high of cgroup /a/b", 3000, 2000}, {"cgroup /a", 8000, 6000}},
	},
	"ZFS": {
		sys: tree(
			"proc/meminfo", "MemTotal: 100 kB\nMemAvailable: 2 kB",
			"proc/spl/kstat/zfs/arcstats", "9 1 0x01 147 39984 14 61\nname   type data\nc_min   4    1000\nsize    4    51000",
		),
		limits: []Limit{{"machine memory", 102400, 52048}},
	},
	"damaged": {sys: tree(
		"proc/meminfo", "MemTotal:\nMemAvailable: lots",
		"proc/self/cgroup", "junk\n0::/",
		"proc/self/mountinfo", "short - line\n2 1 0:2 / /cg rw - cgroup2 cgroup2 rw",
		"cg/cpu.max", "100 0",
		"cg/memory.max", "-5",
	)},
}

func TestTrees(t *testing.T) {
	for name, want := range trees {
		if quota, dir := cpuQuota(want.sys); quota != want.quota || dir != want.quotaDir {
			t.Errorf("%s: quota %v from %q, want %v from %q", name, quota, dir, want.quota, want.quotaDir)
		}
		if got := memoryLimits(want.sys, math.MaxUint64, math.MaxUint64, false); !slices.Equal(got, want.limits) {
			t.Errorf("%s: limits %v, want %v", name, got, want.limits)
		}
	}
}

func TestOvercommitLeavesTheHardLimits(t *testing.T) {
	for name, want := range map[string]Limit{"memory.high": {"cgroup /a", 8000, 8000}, "ZFS": {"machine memory", 102400, 102400}} {
		if got := memoryLimits(trees[name].sys, math.MaxUint64, math.MaxUint64, true); !slices.Equal(got, []Limit{want}) {
			t.Errorf("%s: limits %v, want %v", name, got, want)
		}
	}
}

func TestCheckMemory(t *testing.T) {
	sys := tree("proc/meminfo", "MemTotal: 8192 kB\nMemAvailable: 4096 kB", "proc/self/status", "Name: x\nVmSize: 1024 kB")
	limits := memoryLimits(sys, 3<<20, 100, false)
	if want := (Limit{FileSize, 100, 100}); limits[len(limits)-1] != want {
		t.Errorf("limits are %v, want %v last", limits, want)
	}
	if err := checkMemory(limits, 2<<20); err != nil {
		t.Error(err)
	}
	const want = "5242880 bytes (5 MiB) do not fit in ulimit -v: the limit is 3145728 bytes (3 MiB), with 2 MiB free"
	if err := checkMemory(limits, 5<<20); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestUsable(t *testing.T) {
	four := []int{0, 1, 2, 3}
	for name, c := range map[string]struct {
		all  []CPUs
		want int
	}{
		"nobody":              {nil, 1},
		"pinned apart":        {[]CPUs{{Allowed: []int{0}}, {Allowed: []int{5}}}, 2},
		"pinned together":     {[]CPUs{{Allowed: []int{5}}, {Allowed: []int{5}}}, 1},
		"under one CPU":       {[]CPUs{{four, 0.5, 1, 4}}, 1},
		"one quota":           {[]CPUs{{four, 2.5, 1, 4}, {four, 2.5, 1, 4}}, 2},
		"a quota each":        {[]CPUs{{four, 1.5, 1, 4}, {four, 1.5, 2, 4}}, 3},
		"a quota on one":      {[]CPUs{{four, 1, 1, 4}, {Allowed: []int{7}}}, 2},
		"quota beyond a mask": {[]CPUs{{four, 64, 1, 4}}, 4},
	} {
		if got := Union(c.all).Usable(); got != c.want {
			t.Errorf("%s: %d usable, want %d", name, got, c.want)
		}
	}
}

func TestRanksThatOpenMPHasBoundKeepTheirOtherCPUs(t *testing.T) {
	for quota, want := range map[float64]int{0: 16, 6: 6} {
		all := Union([]CPUs{{[]int{0}, quota, 1, 8}, {[]int{8}, quota, 1, 8}})
		if all.Usable() != 2 || all.UsableByAll() != want {
			t.Errorf("with a quota of %v: %d and %d usable, want 2 and %d", quota, all.Usable(), all.UsableByAll(), want)
		}
	}
}

func TestEncode(t *testing.T) {
	want := CPUs{Allowed: []int{0, 7, 8, 3951}, Quota: 1.25, Group: 1 << 40, Runtime: 300}
	b := CPUs{append([]int{-1, 3952}, want.Allowed...), want.Quota, want.Group, want.Runtime}.Encode()
	if got, err := DecodeCPUs(b); err != nil || len(b) > 512 || !reflect.DeepEqual(got, want) {
		t.Errorf("%d bytes gave %v, %v; want %v", len(b), got, err, want)
	}
	for _, bad := range [][]byte{nil, b[:15], append(b, 0), CPUs{Quota: -1}.Encode(), CPUs{Quota: math.NaN()}.Encode()} {
		if got, err := DecodeCPUs(bad); err == nil {
			t.Errorf("%x gave %v", bad, got)
		}
	}
}

func TestCaches(t *testing.T) {
	const dir = "sys/devices/system/cpu/cpu0/cache/index"
	sys := tree(
		dir+"0/level", "1", dir+"0/type", "Instruction", dir+"0/size", "16K",
		dir+"1/level", "1", dir+"1/type", "Data", dir+"1/size", "64K",
		dir+"2/level", "2", dir+"2/type", "Unified", dir+"2/size", "1024K",
	)
	for _, c := range [][2]Caches{
		{caches(sys, Caches{-1, -1, -1}), {64 << 10, 1 << 20, 1 << 20}},
		{caches(sys, Caches{L1: 48 << 10, L3: 9 << 20}), {48 << 10, 1 << 20, 9 << 20}},
		{caches(tree(), Caches{}), {32 << 10, 512 << 10, 8 << 20}},
	} {
		if c[0] != c[1] {
			t.Errorf("got %v, want %v", c[0], c[1])
		}
	}
}

func TestThisMachine(t *testing.T) {
	if c := ReadCPUs(); len(c.Allowed) != runtime.NumCPU() {
		t.Errorf("%v, but the runtime counts %d CPUs", c, runtime.NumCPU())
	}
	if c := ReadCaches(); c.L1 < 4<<10 || c.L2 < c.L1 || c.L3 < c.L2 {
		t.Errorf("caches are %v", c)
	}
	if err := CheckMemory(4096); err != nil {
		t.Error(err)
	}
	if runtime.GOOS == "linux" && CheckMemory(1<<60) == nil {
		t.Errorf("1 EiB fits in %v", MemoryLimits())
	}
}
