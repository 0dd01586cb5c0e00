//go:build linux

package main

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/internal/run/bench"
)

//go:embed programs/mpi.c
var mpiSource string

// A contender is a build of huddle, or an MPI.
type contender struct {
	name, version, colour string
	argv                  []string // of a huddle
	mpi                   *mpi
}

// An mpi is how to build for a peer from conda-forge, and run it at its best.
type mpi struct {
	name, folder, colour string
	headers, library     string // Intel MPI's runtime has no header, but shares MPICH's binary interface.
	flags                string
	yields               bool // so it can run more ranks than there are CPUs
	prefix, program      string
}

var mpis = []mpi{
	{name: "Open MPI", folder: "openmpi", colour: "#d9730d", headers: "openmpi", library: "libmpi.so", yields: true,
		flags: "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,sm --mca osc sm"},
	{name: "MPICH", folder: "mpich", colour: "#b266d9", headers: "mpich", library: "libmpi.so.12",
		flags: "-launcher fork -hosts 127.0.0.1 -iface lo -bind-to core"},
	{name: "Intel MPI", folder: "impi", colour: "#e0506a", headers: "mpich", library: "libmpi.so.12", yields: true,
		flags: "-launcher fork -hosts 127.0.0.1 -iface lo"},
}

// build compiles the MPI contender into work, against the peer installed under peers.
func (m mpi) build(ctx context.Context, peers, work string) (contender, error) {
	m.prefix, m.program = filepath.Join(peers, m.folder), filepath.Join(work, m.folder)
	cc := exec.CommandContext(ctx, "cc", "-O3", "-march=native", "-Wall", "-o", m.program, "-x", "c", "-",
		"-I"+filepath.Join(peers, m.headers, "include"), "-L"+m.prefix+"/lib", "-Wl,-rpath,"+m.prefix+"/lib", "-l:"+m.library)
	cc.Stdin, cc.Stderr = strings.NewReader(mpiSource), os.Stderr
	banner, err := exec.CommandContext(ctx, m.prefix+"/bin/mpiexec", "--version").Output()
	if err == nil {
		err = cc.Run()
	}
	if err != nil {
		err = fmt.Errorf("%s: %w; see -h for how to install it", m.name, err)
	}
	return contender{name: m.name, version: string(regexp.MustCompile(`\d+(\.\d+)+`).Find(banner)), colour: m.colour, mpi: &m}, err
}

// command returns the variables and arguments that start the contender's ranks.
func (c contender) command(ranks, room int, dir string) (env, argv []string) {
	m := c.mpi
	if m == nil {
		return []string{fmt.Sprintf("%s=%d %d %q", raceVar, ranks, room, dir)}, c.argv
	}
	env = []string{
		"MALLOC_MMAP_MAX_=0", "MALLOC_TRIM_THRESHOLD_=4294967296", // or a peer faults its scratch memory in on every call
		"UCX_TLS=self,sm", "FI_PROVIDER=shm", "I_MPI_FABRICS=shm", "I_MPI_ROOT=" + m.prefix, "PATH=" + m.prefix + "/bin:" + os.Getenv("PATH"),
	}
	// The launchers listen on every address, so they get a network with only loopback.
	isolated := []string{"unshare", "--map-root-user", "--net", "sh", "-c", `PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"`, "sh"}
	return env, slices.Concat(isolated, []string{"mpiexec", "-n", strconv.Itoa(ranks)}, strings.Fields(m.flags), []string{m.program, dir, strconv.Itoa(room)})
}

func (c contender) canRun(ranks int) bool { return c.mpi == nil || c.mpi.yields || bench.Fits(ranks) }

// A team is a contender's running ranks. rank.go describes the exchange with them.
type team struct {
	contender
	pipes   []*os.File // each rank's orders, then the answers
	answers *bufio.Reader
	cancel  context.CancelFunc
	ended   chan error
}

// start starts a team in a new folder under work. It must be stopped, even after an error.
func (t *team) start(ctx context.Context, ranks, room int, work string) error {
	ctx, t.cancel = context.WithCancel(ctx)
	dir, err := os.MkdirTemp(work, "")
	if err == nil {
		err = os.WriteFile(dir+"/ball", make([]byte, os.Getpagesize()), 0o600)
	}
	for i := 0; i <= ranks && err == nil; i++ {
		name := fmt.Sprint(dir, "/orders.", i)
		if i == ranks {
			name = dir + "/answers"
		}
		err = unix.Mkfifo(name, 0o600)
		pipe, openErr := os.OpenFile(name, os.O_RDWR, 0)
		t.pipes, t.answers, err = append(t.pipes, pipe), bufio.NewReader(pipe), errors.Join(err, openErr)
	}
	if err != nil {
		return err
	}
	env, argv := t.command(ranks, room, dir)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), os.Stderr, os.Stderr
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(unix.SIGTERM) }, 5*time.Second
	t.ended = make(chan error, 1)
	go func() {
		err := cmd.Run()
		t.pipes[ranks].Close() // That ends a wait for an answer.
		t.ended <- err
	}()
	return nil
}

// stop ends the orders, and signals a team that does not then leave.
func (t *team) stop() error {
	defer t.cancel()
	for _, pipe := range t.pipes {
		pipe.Close()
	}
	if t.ended == nil {
		return nil
	}
	defer time.AfterFunc(5*time.Second, t.cancel).Stop()
	return <-t.ended
}

// turn returns the µs that a call took, and the ns of a cache line before and after.
func (t *team) turn(r row) (micros, before, after float64, err error) {
	// A turn takes about 10 ms at most, unless one call takes longer.
	calls, whole := min(1000, (8<<20)/max(r.Bytes, 1)), 0
	if r.ranks != 2 {
		calls /= 2 * r.ranks
	}
	if r.whole {
		whole = 1
	}
	for _, pipe := range t.pipes[:r.ranks] {
		_, writeErr := fmt.Fprintln(pipe, r.Call, r.Bytes, max(calls, 1), whole)
		err = errors.Join(err, writeErr)
	}
	if err = errors.Join(err, t.pipes[r.ranks].SetReadDeadline(time.Now().Add(time.Minute))); err == nil {
		_, err = fmt.Fscanln(t.answers, &micros, &before, &after)
	}
	return micros, before, after, err
}
