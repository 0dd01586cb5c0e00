package supervise

import (
	"fmt"
	"reflect"
	"runtime"
	"testing"
	"testing/fstest"
	"unsafe"

	"github.com/huddle/huddle/internal/machine/host"
	"golang.org/x/sys/unix"
)

// machine has 8 CPUs. CPUs n and n+4 are one core, and even and odd cores have
// different L3 caches, so the order by number is the worst one.
func machine() fstest.MapFS {
	sys := fstest.MapFS{}
	for cpu := range 8 {
		core := fmt.Sprintf("%d,%d\n", cpu%4, cpu%4+4)
		for path, text := range map[string]string{
			"topology/physical_package_id":  "0\n",
			"topology/thread_siblings_list": core,
			"cache/index0/level":            "1\n",
			"cache/index0/shared_cpu_list":  core,
			"cache/index3/level":            "3\n",
			"cache/index3/shared_cpu_list":  []string{"0,2,4,6\n", "1,3,5,7\n"}[cpu%2],
		} {
			sys[fmt.Sprintf("cpu%d/%s", cpu, path)] = &fstest.MapFile{Data: []byte(text)}
		}
	}
	return sys
}

func TestMaskHoldsAnyCPU(t *testing.T) {
	if set := mask([]int{3, 1024, 8191}); set.Count() != 3 || !set.IsSet(1024) || !set.IsSet(8191) {
		t.Errorf("got %x", set)
	}
}

// A kernel for 2,048 CPUs refuses to fill in a shorter mask. A filter makes this one do so.
func TestBindOnALargeMachine(t *testing.T) {
	runtime.LockOSThread()     // for good, so that the filter ends with the test
	const call, length = 0, 24 // offsets in seccomp_data
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: call},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_SCHED_GETAFFINITY, Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: length},
		{Code: unix.BPF_JMP | unix.BPF_JGE, K: 2048 / 8, Jt: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EINVAL)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) // else the next call fails
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(program))); errno != 0 {
		t.Skipf("no seccomp filters: %v", errno)
	}
	if unix.SchedGetaffinity(0, new(unix.CPUSet)) == nil {
		t.Fatal("the filter lets a short mask through")
	}
	s := &supervisor{Job: Job{Options: Options{Size: 1, Bind: true}}}
	if err := s.placeRanks(); err != nil {
		t.Fatal(err)
	}
	want := s.places[0][:1]
	var got []int
	err := onCPUs(want, func() (err error) { got, err = host.ThreadCPUs(0); return err })
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("bound to %v, with error %v; want %v", got, err, want)
	}
}

func TestPlace(t *testing.T) {
	all := []int{0, 1, 2, 3, 4, 5, 6, 7}
	for name, c := range map[string]struct {
		sys     fstest.MapFS
		allowed []int
		want    [][]int
	}{
		"a cache each":    {machine(), all, [][]int{{0, 4, 2, 6}, {1, 5, 3, 7}}},
		"equal shares":    {machine(), all, [][]int{{0, 4}, {2, 6}, {1, 5}}},
		"a core each":     {machine(), all, [][]int{{0, 4}, {2, 6}, {1, 5}, {3, 7}}},
		"a CPU each":      {machine(), all, [][]int{{0}, {4}, {2}, {6}, {1}, {5}, {3}, {7}}},
		"within the mask": {machine(), []int{1, 2, 4}, [][]int{{4}, {2}, {1}}},
		"too few CPUs":    {machine(), []int{2, 3}, [][]int{{2}, {2}, {3}, {3}}},
		"no topology":     {fstest.MapFS{}, []int{0, 1, 2, 3}, [][]int{{0, 1}, {2, 3}}},
	} {
		if got := place(readCores(c.sys, c.allowed), len(c.want)); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
