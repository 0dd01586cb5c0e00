package launchenv

import (
	"fmt"
	"os"
	"path"
	"strconv"
)

type launcher struct {
	name    string
	present func(*reader) bool
	read    func(*reader) Env
}

// launchers is in the order in which they nest, innermost first: a rank
// inherits the variables of every launcher around its own. The unknown ones come
// late all the same, since the known ones set their variables too.
var launchers = []launcher{
	{"huddle", underHuddle, readHuddle},
	{"torchrun", underTorchrun, readTorchrun},
	{"openmpi", func(r *reader) bool { return r.has("OMPI_COMM_WORLD_RANK") }, readOpenMPI},
	{"hydra", func(r *reader) bool { return r.has("MPI_LOCALRANKID") }, readHydra},
	{"slurm", func(r *reader) bool { return underSrun(r) && r.get("SLURM_STEP_NUM_TASKS") != "1" }, readSlurm},
	unknown("a launcher for PyTorch", "RANK", "WORLD_SIZE"),
	unknown("a PMI launcher", "PMI_RANK", "PMI_SIZE"),
	unknown("Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
	unknown("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
	unknown("MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
	unknown("PALS", "PALS_RANKID", ""),
	unknown("a PMIx launcher", "PMIX_RANK", ""),
	{"slurm", underSrun, readSlurm}, // A lone task may have run one of those.
}

func underHuddle(r *reader) bool {
	return r.has("HUDDLE_NAME") || r.has("HUDDLE_RANK") || r.has("HUDDLE_SIZE")
}

func readHuddle(r *reader) Env {
	name := r.need("HUDDLE_NAME")
	rank, size := r.place("HUDDLE_RANK", "HUDDLE_SIZE")
	carriesOn := r.has("HUDDLE_MIN") && r.number("HUDDLE_MIN", 1) < size
	return Env{Name: name, Rank: rank, Size: size, WorldSize: size, CarriesOn: carriesOn}
}

// Role is the ROLE_NAME among the variables that huddle's launcher sets in imitation of torchrun.
const Role = "huddle"

// torchrunPlace lists the variables that would make that imitation look like another launcher.
// They read as unset while it lasts.
var torchrunPlace = []string{"TORCHELASTIC_RUN_ID", "RANK", "LOCAL_RANK"}

// imitatesTorchrun is false once a launcher inside huddle's has given the rank another place.
func (r *reader) imitatesTorchrun() bool {
	same := func(name string) bool { return r.getenv(name) == r.getenv("ROLE_"+name) }
	return r.getenv("ROLE_NAME") == Role && same("RANK") && same("WORLD_SIZE")
}

// underTorchrun also accepts scripts that imitate it.
func underTorchrun(r *reader) bool {
	return r.has("TORCHELASTIC_RUN_ID") || r.has("LOCAL_RANK") && r.has("LOCAL_WORLD_SIZE") && r.has("MASTER_PORT")
}

func readTorchrun(r *reader) Env {
	e := r.places("LOCAL_RANK", "LOCAL_WORLD_SIZE", "RANK", "WORLD_SIZE")
	if e.Rank == 0 && r.has("TORCHELASTIC_RUN_ID") {
		e.Rank = trueLocalRank(r, e)
	}
	// The run's id is often just "none". The port tells concurrent launches
	// apart, and so does the random directory above each rank's own.
	logs := path.Dir(path.Dir(r.get("TORCHELASTIC_ERROR_FILE")))
	identity := r.values("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "GROUP_RANK", "MASTER_ADDR")
	e.Name = jobName("torchrun", append(identity, r.need("MASTER_PORT"), logs)...)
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
	e := r.places("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
	// Version 4's namespace is a short hash, so the local daemon's address and
	// the job's random key go in too.
	identity := r.values("PMIX_SERVER_URI2", "OMPI_MCA_orte_precondition_transports")
	e.Name = jobName("openmpi", append(identity, r.need("PMIX_NAMESPACE"))...)
	return e
}

// readHydra serves MPICH and Intel MPI. MPICH sets nothing that identifies a
// launch, but each launch has one proxy process on each host.
func readHydra(r *reader) Env {
	e := r.places("MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE")
	launch := r.get("I_MPI_HYDRA_UUID")
	if pid, proxy := r.ancestor("pmi_proxy"); pid != 0 {
		machine, _ := os.Hostname()
		launch = fmt.Sprint(machine, " ", pid, " ", proxy.Start)
	}
	if launch == "" {
		r.fail("MPI_LOCALRANKID is set, but no hydra_pmi_proxy is among this process's ancestors to tell its launch from others; %s", byHand)
	}
	e.Name = jobName("hydra", launch)
	return e
}

// unknown returns a launcher that sets these variables, and too few others to join by. It
// is refused, since running each rank as a job of its own would give wrong answers in
// silence. sizeName may be empty.
func unknown(name, rankName, sizeName string) launcher {
	numbers := func(r *reader) (rank, size int) {
		rank, _ = strconv.Atoi(r.get(rankName))
		size, _ = strconv.Atoi(r.get(sizeName))
		return rank, size
	}
	present := func(r *reader) bool {
		if _, size := numbers(r); sizeName != "" {
			return r.has(rankName) && size > 1
		}
		// Slurm's plugins for MPI set such variables too, even for a shell.
		slurms := r.has("SLURM_STEP_ID") && r.get(rankName) == r.get("SLURM_PROCID")
		return r.has(rankName) && r.get("PMI_SIZE") != "1" && !slurms
	}
	read := func(r *reader) Env {
		rank, size := numbers(r)
		if sizeName == "" {
			r.fail("%s says that this is a rank of a job, but not how many it has, or which are on this host; %s", rankName, byHand)
		} else {
			r.fail("%s and %s describe a job of %d ranks, but not which of them are on this host; %s", rankName, sizeName, size, byHand)
		}
		return Env{Name: rankName, Rank: rank, WorldSize: max(size, rank+1)}
	}
	return launcher{name, present, read}
}
