package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/bytesize"
	"github.com/huddle/huddle/internal/machine/cpu"
	"github.com/huddle/huddle/internal/machine/host"
	"github.com/huddle/huddle/internal/run/self"
	"github.com/huddle/huddle/launch"
	"github.com/huddle/huddle/shm"
	"github.com/huddle/huddle/simd"
)

const doctorHelp = `Usage: huddle doctor

Shows huddle's version and what it finds on this machine, warns of HUDDLE_
variables that have no effect, and tests the machine with two processes.
The status is 0 only if the test passes. Run it where the job will run:

  huddle doctor
  taskset -c 0-3 huddle doctor
  HUDDLE_DIR=/shared/volume huddle doctor
`

// selfTestRank is set for the processes of the self-test.
const selfTestRank = "HUDDLE_SELF_TEST"

func doctorCommand(args []string) error {
	flags := flag.NewFlagSet("doctor", flag.ContinueOnError)
	if err := parseFlags(flags, doctorHelp, args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return usageError("doctor takes no arguments")
	}
	if os.Getenv(selfTestRank) != "" {
		launch.Main(2, selfTest)
	}
	finding("huddle", "%s, layout version %d", version(), layout.Version)
	describeMachine()
	for _, warning := range ignoredVariables(os.Environ()) {
		finding("warning", "%s", warning)
	}

	kind, ctx := "processes", context.Background()
	opts := launch.Options{Size: 2, Env: []string{selfTestRank + "=1"}, Timeout: 20 * time.Second, TimeLimit: time.Minute}
	argv := self.Argv("doctor")
	err := launch.Run(ctx, opts, argv[0], argv[1:]...)
	if errors.Is(err, errors.ErrUnsupported) {
		kind = "goroutines (process ranks need Linux on amd64 or arm64)"
		err = collective.Run(ctx, 2, selfTest)
	}
	if err != nil {
		return fmt.Errorf("the self-test failed: %w", err)
	}
	finding("self-test", "ok on 2 %s", kind)
	return nil
}

func finding(topic, format string, args ...any) {
	fmt.Printf("%-10s %s\n", topic, fmt.Sprintf(format, args...))
}

// version returns that of the module which this command was built from.
func version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(unknown)"
}

func describeMachine() {
	finding("system", "%s/%s, %s", runtime.GOOS, runtime.GOARCH, runtime.Version())
	level := simd.Level()
	if asked := os.Getenv("HUDDLE_SIMD"); asked != "" {
		level += " (HUDDLE_SIMD=" + asked + ")"
	}
	finding("kernels", "%s", level)
	finding("copies", "%s", strings.Trim(fmt.Sprintf("%v", cpu.ReadMethods()), "[]"))

	cpus, quota := host.ReadCPUs(), "no quota"
	if cpus.Quota > 0 {
		quota = fmt.Sprintf("a quota of %.3g", cpus.Quota)
	}
	finding("CPUs", "%d usable: %d allowed, %s", cpus.Usable(), len(cpus.Allowed), quota)
	caches := host.ReadCaches()
	finding("caches", "L1 %s, L2 %s, L3 %s", bytesize.Format(int64(caches.L1)), bytesize.Format(int64(caches.L2)), bytesize.Format(int64(caches.L3)))

	limits := host.MemoryLimits()
	for _, limit := range limits {
		finding("memory", "%s: %s, %s free", limit.Name, bytesize.Format(limit.Bytes), bytesize.Format(limit.Free))
	}
	if len(limits) == 0 {
		finding("memory", "no known limits")
	}
	if err := checkRelease(); err != nil {
		finding("warning", "this kernel does not take back freed shared memory, so Free and Close return none until the job ends; reuse buffers and Comms (%v)", err)
	}
}

// checkRelease reports whether the kernel refuses to punch a hole in shared memory, as
// some sandboxes do. Any earlier failure is for the self-test to report.
func checkRelease() error {
	mem, err := shm.Create("doctor")
	if err != nil {
		return nil
	}
	defer mem.Close()
	r, err := mem.Carve(1)
	if err != nil {
		return nil
	}
	return mem.Release(r)
}

// selfTest sums a tiny buffer, a large one and one from Alloc, which between
// processes take the three data paths.
func selfTest(ctx context.Context, c *collective.Comm) error {
	const large = 1<<18 + 3
	shared, err := collective.Alloc[float32](c, large)
	if err != nil {
		return err
	}
	for _, buf := range [][]float32{make([]float32, 3), make([]float32, large), shared} {
		for i := range buf {
			buf[i] = float32((c.Rank() + 1) * (i + 1))
		}
		if err := collective.AllReduce(ctx, c, buf, collective.Sum); err != nil {
			return err
		}
		path := c.Stats().Path
		for i, got := range buf {
			if want := float32(3 * (i + 1)); got != want {
				return fmt.Errorf("the %s allreduce left %v at index %d, not %v", path, got, i, want)
			}
		}
		if err := c.Barrier(ctx); err != nil { // both ranks have checked
			return err
		}
		if c.Rank() == 0 {
			finding("allreduce", "ok for %s on the %s path", bytesize.Format(4*int64(len(buf))), path)
		}
	}
	return collective.Free(c, shared)
}
