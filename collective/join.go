package collective

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/huddle/huddle/internal/core/group"
	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/core/launchenv"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/meet"
)

// Config describes one process rank of a job. It may gain fields, so use keyed
// literals.
type Config struct {
	// Name is where the ranks meet. Jobs that start at the same time need
	// different names.
	Name string
	// Rank is this rank's number, from 0, and Size the number of ranks, up to 512.
	Rank, Size int
	// Timeout is the longest wait without progress, in a call whose context has no
	// deadline. Zero means 10 minutes, and a negative value means no limit.
	Timeout time.Duration
	// Dir, if set, is a directory to meet in: for containers that share a volume
	// but no network namespace.
	Dir string
}

// timeout returns 0 for no limit.
func (cfg *Config) timeout() time.Duration {
	if cfg.Timeout == 0 {
		return group.DefaultTimeout
	}
	return max(cfg.Timeout, 0)
}

// Join waits for all the ranks of a job, which belong to one user on one machine,
// and returns this one's Comm. It needs Linux on amd64 or arm64, and elsewhere
// returns [errors.ErrUnsupported].
//
// If a rank dies during the meeting, Join returns [ErrPeerLost], and the name is free at
// once. One that dies before it arrives only shows as absent, unless the launcher saw it.
// The job of a "huddle run -min" goes ahead without such ranks, as [JoinEnv] describes.
//
// The process that joins is its launcher's rank, and programs that it starts are not.
// Join sets HUDDLE_JOINED in the environment to tell them so.
func Join(ctx context.Context, cfg Config) (*Comm, error) {
	const op = "join"
	switch {
	case !job.Processes:
		return nil, newError(op, fmt.Errorf("%w: process ranks on %s/%s; use Run or Local", errors.ErrUnsupported, runtime.GOOS, runtime.GOARCH))
	case cfg.Size < 1 || cfg.Size > layout.MaxRanks:
		return nil, invalid(op, "size %d is not between 1 and %d", cfg.Size, layout.MaxRanks)
	case cfg.Rank < 0 || cfg.Rank >= cfg.Size:
		return nil, invalid(op, "rank %d is not between 0 and %d", cfg.Rank, cfg.Size-1)
	case cfg.Name == "" && cfg.Size == 1:
		return alone(cfg)
	case cfg.Name == "":
		return nil, invalid(op, "Config.Name is empty; give all the ranks of one job the same name")
	}
	launchenv.Claim()
	env, _ := launchenv.Read() // cfg does not depend on it.
	meeting := meet.Config{Name: cfg.Name, Dir: cfg.Dir, Rank: cfg.Rank, Size: cfg.Size}
	meeting.Rejoin = env.CarriesOn && env.Name == cfg.Name && env.Size == cfg.Size
	if _, ok := ctx.Deadline(); !ok {
		meeting.Timeout = cfg.timeout()
	}
	if failed := leftOut.Load(); meeting.Rejoin && failed != nil {
		return nil, newError(op, *failed)
	}
	j, err := job.Join(ctx, meeting)
	if err != nil {
		if meeting.Rejoin {
			leftOut.Store(&err)
		}
		launchenv.NoteError(cfg.Rank, err)
		return nil, newError(op, err)
	}
	g, err := group.Root(j, cfg.timeout())
	if err != nil {
		return nil, newError(op, err)
	}
	return newComm(g), nil
}

// leftOut is why this process failed to join a job that carries on without some ranks.
// The others may have begun, and a second meeting would make a second job of the rest.
var leftOut atomic.Pointer[error]

// alone returns a group of one, which works on every system.
func alone(cfg Config) (*Comm, error) {
	comms, err := local("join", 1, cfg)
	if err != nil {
		return nil, err
	}
	return comms[0], nil
}

// ConfigFromEnv returns the Config that this process's launcher gave it. It describes the
// ranks on this host only, under a name unique to the launch. Without a launcher it
// describes a group of one, and so it does in a program that a rank has started after
// joining. One that a rank of several has started before joining gets an error, if that
// rank is a Go program or has loaded the C library. HUDDLE_TIMEOUT (such as 30, 30s or 5m)
// and HUDDLE_DIR fill the other fields.
//
// The first of these that applies is the launcher, unless the processes above this one
// show that a launcher of several ranks has run inside it. An empty variable is unset.
// Incomplete or bad ones get an error that names them.
//
//   - huddle run, or a person: HUDDLE_NAME, HUDDLE_RANK and HUDDLE_SIZE, set together.
//   - torchrun: TORCHELASTIC_RUN_ID, or else LOCAL_RANK, LOCAL_WORLD_SIZE and MASTER_PORT.
//     Its --virtual-local-rank works too.
//   - Open MPI: OMPI_COMM_WORLD_RANK.
//   - MPICH and Intel MPI: MPI_LOCALRANKID. The launch is known by the hydra_pmi_proxy above
//     the rank in /proc, or else by I_MPI_HYDRA_UUID.
//   - Slurm's srun: SLURM_STEP_ID, in a task of an ordinary step.
//
// These Slurm processes are a group of one: a program in an sbatch script or an salloc shell
// without srun, and one in a shell from "srun --pty". So is a batch script that was submitted
// from inside a step. It is known by the title of the slurmstepd above it. If /proc hides
// that, it is known only if the step had several tasks on its first node.
//
// Some launchers do not say which ranks share this host. They get an error, so set the three
// HUDDLE_ variables:
//
//   - Any that gives only a rank and a size above 1: RANK or LOCAL_RANK with WORLD_SIZE, PMI_RANK
//     and PMI_SIZE (mpiexec.gforker), or those of Horovod, PaddlePaddle, DMLC, Flux, jsrun,
//     MVAPICH, Platform MPI, POE or HTCondor. A rank above 0 is enough, except for a lone RANK.
//   - Any that gives only PALS_RANKID (Cray PALS), ALPS_APP_PE, PMIX_RANK, PMI_ID or MLX_RANK,
//     unless PMI_SIZE is 1. On one host under PALS, take the three from PALS_APID,
//     PALS_LOCAL_RANKID and PALS_LOCAL_SIZE.
//   - MPICH with -pmi-port, or with each rank in a PID namespace of its own.
func ConfigFromEnv() (Config, error) {
	cfg, _, err := readEnv()
	return cfg, err
}

func readEnv() (Config, launchenv.Env, error) {
	env, err := launchenv.Read()
	if err != nil {
		return Config{}, env, invalid("join", "%v", err)
	}
	return Config{Name: env.Name, Rank: env.Rank, Size: env.Size, Timeout: env.Timeout, Dir: env.Dir}, env, nil
}

// JoinEnv is [Join] with [ConfigFromEnv]. It refuses a job that spans hosts, since
// reducing over one host's ranks alone would be a wrong answer.
//
// Under "huddle run -min", it succeeds without ranks that end before the job has
// met, and the first call reports their loss. The exception is the death of the rank that
// is handing out the job's memory, since some ranks may have begun by then. For the
// same reason, a JoinEnv that has failed under -min returns that error ever after.
func JoinEnv(ctx context.Context) (*Comm, error) {
	cfg, env, err := readEnv()
	switch {
	case err != nil:
		return nil, err
	case env.WorldSize > env.Size:
		return nil, invalid("join", "the job spans hosts: %s started %d ranks, and %d are on this one; use the two-tier backend in package collective/tier",
			env.Launcher, env.WorldSize, env.Size)
	case env.Launcher == "":
		return alone(cfg)
	}
	return Join(ctx, cfg)
}
