package launchenv

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/huddle/huddle/internal/testkit/testexec"
	"golang.org/x/sys/unix"
)

const reportVariable = "HUDDLE_TEST_REPORTS"

// As a rank, the binary writes its Env to a file.
func TestMain(m *testing.M) {
	dir := os.Getenv(reportVariable)
	if dir == "" {
		m.Run()
		return
	}
	env, err := Read()
	if err == nil {
		text, _ := json.Marshal(env)
		err = os.WriteFile(filepath.Join(dir, fmt.Sprint(os.Getpid())), text, 0o600)
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// commandLine returns the launcher that program is, and its arguments for two
// ranks on the loopback interface.
func commandLine(t *testing.T, program string) (launcher, args string) {
	switch filepath.Base(program) {
	case "torchrun":
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Skipf("no loopback interface: %v", err)
		}
		defer l.Close()
		return "torchrun", fmt.Sprintf("--no-python --nproc-per-node 2 --master-addr 127.0.0.1 --master-port %d", l.Addr().(*net.TCPAddr).Port)
	case "srun":
		// On a real cluster this would queue a job.
		if os.Getenv("SLURM_JOB_ID") == "" {
			t.Skip("srun is tried only inside an allocation")
		}
		return "slurm", "--overlap --overcommit -N 1 -n 2"
	}
	version, _ := exec.CommandContext(t.Context(), program, "--version").CombinedOutput()
	switch text := string(version); {
	case strings.Contains(text, "OpenRTE"):
		return "openmpi", "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -H localhost:2 -n 2"
	case strings.Contains(text, "Open MPI"):
		loopbackOnly(t)
		return "openmpi", "--allow-run-as-root --oversubscribe --prtemca prte_if_include lo -H localhost:2 -n 2"
	case strings.Contains(text, "HYDRA"), strings.Contains(text, "Intel"):
		return "hydra", "-launcher fork -iface lo -hosts 127.0.0.1 -n 2"
	}
	t.Skipf("%s is no launcher that is known: %s", program, version)
	return "", ""
}

// loopbackOnly leaves the test, and what it starts from now on, with no other
// interface. Open MPI 5 refuses to keep to loopback while there is one.
func loopbackOnly(t *testing.T) {
	if all, err := net.Interfaces(); err == nil && len(all) == 1 {
		return
	}
	runtime.LockOSThread() // for good, so that the thread ends with the test
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Skipf("a network namespace needs root: %v", err)
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	lo, _ := unix.NewIfreq("lo") // fails only on a long name
	lo.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo); err != nil {
		t.Fatal(err)
	}
}

// launch starts two ranks, each behind a shell, and returns a function that
// waits for them and gives their job's name.
func launch(t *testing.T, program string) func() string {
	launcher, args := commandLine(t, program)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	reports := t.TempDir()
	cmd := exec.CommandContext(ctx, program, slices.Concat(strings.Fields(args), []string{"sh", "-c", `"$@" || exit 1`, "sh"}, testexec.Argv())...)
	// A TMPDIR of its own takes what the launcher leaves behind.
	cmd.Env = append(os.Environ(), reportVariable+"="+reports, "GORACE=atexit_sleep_ms=0", "TMPDIR="+t.TempDir())
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return func() string {
		err := cmd.Wait()
		files, _ := os.ReadDir(reports)
		if err != nil || len(files) != 2 {
			t.Fatalf("%v: %v, with %d reports\n%s", cmd, err, len(files), &output)
		}
		var ranks [2]Env
		for _, file := range files {
			var env Env
			text, _ := os.ReadFile(filepath.Join(reports, file.Name()))
			if err := json.Unmarshal(text, &env); err != nil {
				t.Fatal(err)
			}
			ranks[env.Rank%2] = env
		}
		for rank, got := range ranks {
			if want := (Env{Launcher: launcher, Name: ranks[0].Name, Rank: rank, Size: 2, WorldSize: 2}); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		}
		return ranks[0].Name
	}
}

// TestInstalledLaunchers makes two launches at once with each launcher on the PATH, with the
// ranks behind a shell, and checks that their names differ. It tries srun only inside an
// allocation, and Open MPI 5 only in a network namespace with loopback alone, which takes root.
//
// These have been run, all on one machine:
//
//   - torchrun 2.14.1; also --standalone with a restart, two agents as two nodes, inside srun,
//     and --virtual-local-rank.
//   - Open MPI 4.1.4 and 5.0.11, and Intel MPI 2021.17.0.
//   - MPICH 4.0.2, also inside srun; 5.0.2, also with two proxies and with programs joined by ":".
//   - Slurm 22.05.8; also two slurmds with 4 tasks and 1, sbatch, salloc, an interactive step,
//     --pty shells, and sbatch from inside a step.
func TestInstalledLaunchers(t *testing.T) {
	for _, name := range []string{"mpiexec", "mpirun.openmpi", "mpiexec.mpich", "torchrun", "srun"} {
		t.Run(name, func(t *testing.T) {
			program, err := exec.LookPath(name)
			if err != nil {
				t.Skipf("%s is not on the PATH", name)
			}
			first, second := launch(t, program), launch(t, program)
			if a, b := first(), second(); a == b {
				t.Errorf("two launches at once are both named %q", a)
			}
		})
	}
}
