package launchenv

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
)

type launcher struct {
	name    string
	present func(process) bool
	read    func(*reader) Env
}

// launchers is in the order in which they usually nest, innermost first, which decides where
// the ancestors in /proc do not. The unknown ones come late all the same, since the known
// ones set their variables too.
var launchers = []launcher{
	{"huddle", anyOf("HUDDLE_NAME", "HUDDLE_RANK", "HUDDLE_SIZE"), readHuddle},
	{"torchrun", underTorchrun, readTorchrun},
	{"openmpi", anyOf("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"), readOpenMPI},
	{"hydra", anyOf("MPI_LOCALRANKID"), readHydra},
	{"slurm", func(p process) bool { return underSrun(p) && p.get("SLURM_STEP_NUM_TASKS") != "1" }, readSlurm},
	unknown("a launcher for PyTorch", "RANK", "WORLD_SIZE"),
	unknown("a launcher for PyTorch", "LOCAL_RANK", "WORLD_SIZE"),
	unknown("a launcher for PyTorch", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
	unknown("Horovod", "HOROVOD_RANK", "HOROVOD_SIZE"),
	unknown("Horovod", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"),
	unknown("PaddlePaddle", "PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
	unknown("a DMLC tracker", "DMLC_TASK_ID", "DMLC_NUM_WORKER"),
	unknown("a PMI launcher", "PMI_RANK", "PMI_SIZE"),
	unknown("Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
	unknown("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
	unknown("MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
	unknown("mpirun_rsh", "MPIRUN_RANK", "MPIRUN_NPROCS"),
	unknown("Platform MPI", "MPI_RANKID", "MPI_NRANKS"),
	unknown("POE", "MP_CHILD", "MP_PROCS"),
	unknown("HTCondor", "_CONDOR_PROCNO", "_CONDOR_NPROCS"),
	unknown("PALS", "PALS_RANKID", ""),
	unknown("aprun", "ALPS_APP_PE", ""),
	unknown("a PMIx launcher", "PMIX_RANK", ""),
	unknown("a PMI launcher", "PMI_ID", ""),
	unknown("mlx.launch", "MLX_RANK", ""),
	{"slurm", underSrun, readSlurm}, // A lone task may have run one of those.
}

func anyOf(names ...string) func(process) bool {
	return func(p process) bool { return slices.ContainsFunc(names, p.has) }
}

func readHuddle(r *reader) Env {
	name := r.need("HUDDLE_NAME")
	rank, size := r.rankOf("HUDDLE_RANK", "HUDDLE_SIZE")
	carriesOn := r.has("HUDDLE_MIN") && r.number("HUDDLE_MIN", 1) < size
	return Env{Name: name, Rank: rank, Size: size, WorldSize: size, CarriesOn: carriesOn}
}

// underTorchrun also accepts scripts that imitate it.
func underTorchrun(p process) bool {
	return p.has("TORCHELASTIC_RUN_ID") || p.has("LOCAL_RANK") && p.has("LOCAL_WORLD_SIZE") && p.has("MASTER_PORT")
}

func readTorchrun(r *reader) Env {
	e := r.ranks("LOCAL_RANK", "LOCAL_WORLD_SIZE", "RANK", "WORLD_SIZE")
	if e.Rank == 0 && r.has("TORCHELASTIC_RUN_ID") {
		e.Rank = trueLocalRank(r, e)
	}
	// The run's id is often just "none". The port tells concurrent launches
	// apart, and so does the random directory above each rank's own.
	logs := path.Dir(path.Dir(r.get("TORCHELASTIC_ERROR_FILE")))
	e.Name = hashedName("torchrun", r.get("TORCHELASTIC_RUN_ID"), r.get("TORCHELASTIC_RESTART_COUNT"), r.get("GROUP_RANK"),
		r.get("MASTER_ADDR"), r.need("MASTER_PORT"), logs)
	return e
}

// trueLocalRank sees through --virtual-local-rank, which makes every LOCAL_RANK 0.
func trueLocalRank(r *reader, e Env) int {
	if e.Size == e.WorldSize {
		return r.number("RANK", 0)
	}
	// A rank's logs are in a directory named after it.
	rank, _ := strconv.Atoi(path.Base(path.Dir(r.get("TORCHELASTIC_ERROR_FILE"))))
	if rank < 0 || rank >= e.Size {
		return 0
	}
	return rank
}

func readOpenMPI(r *reader) Env {
	e := r.ranks("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
	// Version 4's namespace is a short hash, so the local daemon's address and
	// the job's random key go in too.
	e.Name = hashedName("openmpi", r.get("PMIX_SERVER_URI2"), r.get("OMPI_MCA_orte_precondition_transports"), r.need("PMIX_NAMESPACE"))
	return e
}

// readHydra serves MPICH and Intel MPI. MPICH sets nothing that identifies a
// launch, but each launch has one proxy process on each host.
func readHydra(r *reader) Env {
	e := r.ranks("MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE")
	launch := r.get("I_MPI_HYDRA_UUID")
	if proxy, ok := r.ancestor("pmi_proxy"); ok {
		machine, _ := os.Hostname()
		launch = fmt.Sprint(machine, " ", proxy.PID, " ", proxy.Start)
	}
	if launch == "" {
		r.fail("MPI_LOCALRANKID is set, but no hydra_pmi_proxy is among this process's ancestors to tell its launch from others; %s", byHand)
	}
	e.Name = hashedName("hydra", launch)
	return e
}

// unknown returns a launcher that sets these variables, and too few others to join by. It
// is refused, since running each rank as a job of its own would give wrong answers in
// silence. sizeName may be empty.
func unknown(name, rankName, sizeName string) launcher {
	numbers := func(p process) (rank, size int) {
		rank, _ = strconv.Atoi(p.get(rankName))
		size, _ = strconv.Atoi(p.get(sizeName))
		return rank, size
	}
	present := func(p process) bool {
		switch rank, size := numbers(p); {
		case !p.has(rankName) || rank < 0:
			return false
		case sizeName == "": // Slurm's plugins for MPI set such variables too, even for a shell.
			return p.get("PMI_SIZE") != "1" && (!p.has("SLURM_STEP_ID") || p.get(rankName) != p.get("SLURM_PROCID"))
		default: // A RANK by itself may as well be that of a matrix.
			return size > 1 || rank > 0 && (rankName != "RANK" || p.has("MASTER_ADDR"))
		}
	}
	read := func(r *reader) Env {
		rank, size := numbers(r.process)
		if size > 1 {
			r.fail("%s and %s describe a job of %d ranks, but not which of them are on this host; %s", rankName, sizeName, size, byHand)
		}
		r.fail("%s says that this is a rank of a job, but not how many it has, or which are on this host; %s", rankName, byHand)
		return Env{Name: rankName, Rank: rank, WorldSize: max(size, rank+1)}
	}
	return launcher{name, present, read}
}
