// Package mpi is a [tensor.Backend] whose ranks are those of an MPI job, on any
// number of hosts. It works alone, but put it under package tier, so that the ranks of
// each host use shared memory among themselves.
//
// It needs cgo, and finds MPI with pkg-config: Open MPI as ompi-c by default, and MPICH
// with the build tag mpich. Start the program with that MPI's own mpirun. For an MPI that
// is installed elsewhere, add its lib/pkgconfig to PKG_CONFIG_PATH and build with -a,
// because Go's build cache does not notice the change.
//
// This module uses internal packages of the root module, so require the two at the
// same commit or release.
//
// MPI moves the bytes and huddle's kernels do the arithmetic, so reductions give the
// same bits as in shared memory. MPI's operators lack 16-bit floats, and Open MPI's
// saturate small integers. The price is that a network's reduction hardware goes unused.
// Every collective opens with a small all-gather that compares the ranks' calls.
//
// Data passes through C memory, 4 MiB at a time, so buffers may have any length, and a
// call whose context ends returns at once, leaving MPI nothing of the caller's.
// Without a deadline, a call fails after HUDDLE_TIMEOUT, or else 10 minutes, without
// progress. If a Split gives up inside MPI_Comm_split, [Finalize] fails.
//
// Tags run to 2^31-1 on any MPI. A Send of more than about 4 KiB waits for its Recv, and
// breaks the group if its context ends first.
//
// Peers learn of an Abort, a Close or an expired context, but not of a death: when a
// process dies, mpirun ends the job. Hosts that differ in byte order get a mismatch from
// every collective.
package mpi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/core/launchenv"
	"github.com/huddle/huddle/mpi/internal/libmpi"
)

// process is what Init leaves for Finalize.
var process struct {
	sync.Mutex
	begun    bool
	endpoint *endpoint
	stop     chan bool // whether MPI can be finalized
	result   chan error
}

// Init starts MPI with MPI_THREAD_MULTIPLE, and returns a backend for all the ranks
// of MPI_COMM_WORLD. Every rank calls it, once, and it waits for the others. If the
// program has already started MPI, Init leaves its communicators alone.
//
// Init puts back the signal handlers that MPI replaces as it starts. It fails under a
// launcher of several ranks that MPI does not know, such as huddle run, torchrun, srun
// without PMI or another MPI's mpirun.
func Init() (tensor.Backend, error) {
	process.Lock()
	defer process.Unlock()
	if process.begun {
		return nil, errors.New("mpi: Init has been called before; use Split for another backend")
	}
	timeout, err := launchenv.Timeout(os.Getenv)
	if err != nil {
		return nil, fmt.Errorf("mpi: init: %w: %w", collective.ErrInvalid, err)
	}
	launchenv.Claim()
	process.begun, process.stop, process.result = true, make(chan bool), make(chan error)
	var world *backend
	go serve(&world)
	if err := <-process.result; err != nil {
		return nil, fmt.Errorf("mpi: init: %w", err)
	}
	process.endpoint = world.endpoint
	process.endpoint.timeout = cmp.Or(timeout, defaultTimeout)
	return world, nil
}

// Finalize closes every backend, waits for all ranks to call it, and ends MPI if
// [Init] started it. It can be called only once, and leaves MPI running if the wait
// fails. mpirun takes an exit without Finalize for a failure and stops the other
// ranks, which is the way to leave after an error.
func Finalize(ctx context.Context) error {
	process.Lock()
	defer process.Unlock()
	e := process.endpoint
	if e == nil {
		return errors.New("mpi: Finalize needs a successful Init, and can be called only once")
	}
	process.endpoint = nil
	err := e.close(ctx)
	process.stop <- err == nil
	if err = errors.Join(err, <-process.result); err != nil {
		return fmt.Errorf("mpi: finalize: %w", err)
	}
	return nil
}

// serve is MPI's main thread: the one that starts it must also end it. In between it
// polls, so that letters leave even while the program computes.
func serve(world **backend) {
	runtime.LockOSThread()
	started, err := libmpi.Init()
	if err == nil {
		*world, err = openWorld()
	}
	if err != nil {
		process.result <- err
		return
	}
	e := (*world).endpoint
	process.result <- nil
	for ticks := time.Tick(idleInterval); ; {
		select {
		case <-ticks:
			_, _ = e.look(nil) // The endpoint keeps its error for the next call.
		case clean := <-process.stop:
			if err = e.inbox.Cancel(); err == nil && clean && started {
				err = libmpi.Finalize()
			}
			process.result <- err
			return
		}
	}
}

func openWorld() (*backend, error) {
	e, err := openEndpoint()
	if err != nil {
		return nil, err
	}
	if err := checkLauncher(e.comm.Size); err != nil {
		return nil, err
	}
	comm, err := libmpi.DupWorld()
	if err != nil {
		return nil, err
	}
	b := e.newBackend()
	// The world is every process's first group, so all have the same id for it.
	peers := make([]address, comm.Size)
	for r := range peers {
		peers[r] = address{process: int64(r), group: b.id}
	}
	b.comm, b.peers = comm, peers
	return b, nil
}

// checkLauncher catches a launcher that MPI cannot talk to. Under that, each process
// would run as a job of its own, and give wrong answers in silence.
func checkLauncher(size int) error {
	for _, name := range []string{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"} {
		if n, err := strconv.Atoi(os.Getenv(name)); err == nil && n > 1 && size == 1 {
			return fmt.Errorf("%s is %d, but MPI sees only this rank; use the mpirun of the MPI that the program was built with (the build tag mpich chooses MPICH)", name, n)
		}
	}
	// MPI needs none of what an error would be about.
	if env, _ := launchenv.Read(); env.WorldSize > 1 && size == 1 {
		return fmt.Errorf("%s started this process as one of several ranks, but MPI sees only this one; start it with mpirun, or with srun --mpi=pmix or pmi2, or use collective.JoinEnv on one host", env.Launcher)
	}
	return nil
}
