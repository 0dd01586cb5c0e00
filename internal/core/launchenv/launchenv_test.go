package launchenv

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/huddle/huddle/internal/machine/host"
)

// Variables as each launcher sets them for the second of two ranks on a host.
const (
	huddle   = "HUDDLE_NAME=job HUDDLE_RANK=1 HUDDLE_SIZE=2 "
	torchrun = "LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 RANK=3 WORLD_SIZE=4 MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none TORCHELASTIC_ERROR_FILE=/t/x/attempt_0/1/error.json "
	imitated = "ROLE_NAME=huddle RANK=1 LOCAL_RANK=1 ROLE_RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 ROLE_WORLD_SIZE=2 MASTER_PORT=1 TORCHELASTIC_RUN_ID=job "
	openMPI  = "OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2 OMPI_COMM_WORLD_RANK=4 OMPI_COMM_WORLD_SIZE=5 PMIX_NAMESPACE=77 "
	hydra    = "MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 PMI_RANK=5 PMI_SIZE=6 "
	sbatch   = "SLURM_JOB_ID=9 SLURM_NTASKS=11 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_TASKS_PER_NODE=11 "
	srun     = sbatch + "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=11 SLURM_STEP_TASKS_PER_NODE=3(x2),2(x2),1 SLURM_NODEID=3 SLURM_LOCALID=1 SLURM_PROCID=9 "
	loneTask = sbatch + "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_TASKS_PER_NODE=1 "
	firstOf2 = sbatch + "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=2 "
)

// Processes 10 and 20 are proxies; 11 is a wrapper under 10. The 40s are Slurm's.
var processes = func() fstest.MapFS {
	proc := fstest.MapFS{}
	for pid, start := range map[string]string{
		"10": "(hydra_pmi_proxy) S 1", "11": "(a) b) S 10", "20": "(hydra_pmi_proxy) S 10", "30": "(loop) S 30",
		"40": "(slurmstepd) S 1", "41": "(slurm_script) S 40", "42": "(slurmstepd) S 1",
	} {
		proc[pid+"/stat"] = &fstest.MapFile{Data: []byte(pid + " " + start + strings.Repeat(" 7", 40))}
	}
	for pid, command := range map[string]string{
		"40": "slurmstepd: [9.batch]\x00\x00", "42": "slurmstepd: [9.0]", "43": "/bin/bash\x00-l\x00", "44": "bash\x00train.sh\x00", "45": "./refresh\x00",
	} {
		proc[pid+"/cmdline"] = &fstest.MapFile{Data: []byte(command)}
	}
	return proc
}()

// parse reads NAME=value words, of which the last wins.
func parse(words string, parent int) (Env, error) { return processOf(words, 99, parent).read() }

func processOf(words string, pid, parent int) process {
	vars := map[string]string{}
	for word := range strings.FieldsSeq(words) {
		name, value, _ := strings.Cut(word, "=")
		vars[name] = strings.ReplaceAll(value, "+", " ")
	}
	return process{func(name string) string { return vars[name] }, processes, fmt.Sprint(pid), host.Process{PID: pid, Parent: parent}}
}

func TestRead(t *testing.T) {
	alone := Env{Size: 1, WorldSize: 1}
	second := func(launcher string, worldSize int) Env {
		return Env{Launcher: launcher, Rank: 1, Size: 2, WorldSize: worldSize}
	}
	for vars, want := range map[string]Env{
		"":                                    alone,
		"HUDDLE_TIMEOUT=30 HUDDLE_DIR=/d":     {Size: 1, WorldSize: 1, Timeout: 30 * time.Second, Dir: "/d"},
		"PALS_RANKID=0 PMI_RANK=0 PMI_SIZE=1": alone,
		srun + "PMIX_RANK=9 RANK=9 WORLD_SIZE=11":    second("slurm", 11),
		"HUDDLE_NAME= RANK=0 WORLD_SIZE=1":           alone,
		"RANK=16":                                    alone,
		"LOCAL_RANK=0 HOROVOD_RANK=0 HOROVOD_SIZE=1": alone,
		"LOCAL_RANK=-1 WORLD_SIZE=2":                 alone,
		sbatch + "WORLD_SIZE=11":                     alone,
		sbatch + "SLURM_STEP_ID=4294967290":          alone,
		srun + "PMI_RANK=9 PMI_SIZE=11":              second("slurm", 11),
		huddle + "HUDDLE_MIN=2":                      second("huddle", 2),
		huddle + "HUDDLE_MIN=1":                      {Launcher: "huddle", Rank: 1, Size: 2, WorldSize: 2, CarriesOn: true},
		huddle + imitated:                            second("huddle", 2),
		imitated:                                     alone,
		imitated + "MASTER_PORT=2":                   alone,
		imitated + openMPI:                           second("openmpi", 5),
		imitated + torchrun:                          second("torchrun", 4),
		srun + hydra:                                 second("hydra", 6),
		srun + openMPI:                               second("openmpi", 5),
		srun + openMPI + torchrun:                    second("torchrun", 4),
		torchrun + "TORCHELASTIC_RUN_ID=":            second("torchrun", 4),
		srun + openMPI + torchrun + huddle:           second("huddle", 2),
	} {
		got, err := parse(vars, 10)
		named := got.Name != ""
		got.Name = ""
		if err != nil || got != want || named != (want.Launcher != "") {
			t.Errorf("%s\ngot %+v (named: %t), %v\nwant %+v", vars, got, named, err, want)
		}
	}
}

func TestErrorsNameTheVariable(t *testing.T) {
	for vars, want := range map[string]string{
		"HUDDLE_RANK=0":                                       "lacks HUDDLE_NAME and HUDDLE_SIZE",
		torchrun + "HUDDLE_NAME=job":                          "lacks HUDDLE_RANK and HUDDLE_SIZE",
		huddle + "HUDDLE_RANK=one":                            `HUDDLE_RANK is "one"`,
		huddle + "HUDDLE_RANK=-1":                             `HUDDLE_RANK is "-1"`,
		huddle + "HUDDLE_SIZE=0":                              `HUDDLE_SIZE is "0"`,
		huddle + "HUDDLE_RANK=2":                              "HUDDLE_RANK is 2 but HUDDLE_SIZE is 2",
		"HUDDLE_TIMEOUT=soon":                                 `HUDDLE_TIMEOUT: "soon"`,
		huddle + "HUDDLE_MIN=few":                             `HUDDLE_MIN is "few"`,
		torchrun + "MASTER_PORT=":                             "from torchrun but lacks MASTER_PORT",
		torchrun + "LOCAL_WORLD_SIZE=5":                       "LOCAL_WORLD_SIZE is 5, more than WORLD_SIZE",
		openMPI + "PMIX_NAMESPACE=":                           "lacks PMIX_NAMESPACE",
		hydra:                                                 "no hydra_pmi_proxy",
		srun + "SLURM_NODEID=5":                               "SLURM_NODEID 5",
		srun + "SLURM_STEP_TASKS_PER_NODE=2(x0),9":            "SLURM_STEP_TASKS_PER_NODE",
		"RANK=1 WORLD_SIZE=2":                                 "RANK and WORLD_SIZE describe a job of 2",
		"PALS_RANKID=0 PALS_LOCAL_RANKID=0 PALS_LOCAL_SIZE=2": "PALS_RANKID",
		"HOROVOD_RANK=1 HOROVOD_SIZE=2":                       "HOROVOD_RANK and HOROVOD_SIZE describe a job of 2",
		"HOROVOD_LOCAL_RANK=0 HOROVOD_LOCAL_SIZE=2":           "HOROVOD_LOCAL_RANK and",
		"LOCAL_RANK=1 WORLD_SIZE=2":                           "LOCAL_RANK and WORLD_SIZE describe a job of 2",
		"LOCAL_RANK=0 WORLD_SIZE=2":                           "LOCAL_RANK and WORLD_SIZE",
		"LOCAL_RANK=0 LOCAL_WORLD_SIZE=2":                     "LOCAL_RANK and LOCAL_WORLD_SIZE",
		"LOCAL_RANK=1":                                        "LOCAL_RANK says",
		"RANK=1 MASTER_ADDR=a":                                "RANK says",
		"PMI_RANK=1":                                          "PMI_RANK says",
		"PMI_ID=0":                                            "PMI_ID",
		"ALPS_APP_PE=0":                                       "ALPS_APP_PE",
		"MLX_RANK=0":                                          "MLX_RANK",
		"PADDLE_TRAINER_ID=0 PADDLE_TRAINERS_NUM=2":           "PADDLE_TRAINER_ID and",
		"DMLC_TASK_ID=0 DMLC_NUM_WORKER=2":                    "DMLC_TASK_ID and",
		"MPIRUN_RANK=0 MPIRUN_NPROCS=2":                       "MPIRUN_RANK and",
		"MPI_RANKID=0 MPI_NRANKS=2":                           "MPI_RANKID and",
		"MP_CHILD=0 MP_PROCS=2":                               "MP_CHILD and",
		"_CONDOR_PROCNO=0 _CONDOR_NPROCS=2":                   "_CONDOR_PROCNO and",
		"OMPI_COMM_WORLD_SIZE=2":                              "OMPI_COMM_WORLD_RANK",
		"SLURM_PROCID=1 SLURM_NTASKS=2":                       "SLURM_STEP_NUM_TASKS",
		"PMIX_RANK=0":                                         "PMIX_RANK",
		"FLUX_TASK_RANK=0 FLUX_JOB_SIZE=2":                    "FLUX_TASK_RANK and FLUX_JOB_SIZE",
		"JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=2":           "JSM_NAMESPACE_RANK and",
		"MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2":         "MV2_COMM_WORLD_RANK and",
		loneTask + "RANK=0 WORLD_SIZE=2":                      "RANK and WORLD_SIZE",
		loneTask + "PMIX_RANK=1":                              "PMIX_RANK",
		"PMI_RANK=1 PMI_SIZE=2":                               "PMI_RANK and PMI_SIZE",
	} {
		if _, err := parse(vars, 30); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v, want %q", vars, err, want)
		}
	}
}

func TestWhoIsASlurmTask(t *testing.T) {
	const pty = "SLURM_PTY_PORT=4000 "
	for _, c := range []struct {
		what, vars string
		parent     int
		task       bool
	}{
		{"a lone task", loneTask + "SLURM_GTIDS=0 PMIX_RANK=0", 42, true},
		{"a lone task's shell", loneTask + pty + "PMIX_RANK=0 PALS_RANKID=0", 30, false},
		{"a shell in a step of two", firstOf2 + pty + "SLURM_TASK_PID=43", 42, false},
		{"a script on a terminal", firstOf2 + pty + "SLURM_TASK_PID=44", 42, true},
		{"a program on a terminal", firstOf2 + pty + "SLURM_TASK_PID=45", 42, true},
		{"a batch script from a lone task", loneTask + "SLURM_GTIDS=0", 41, false},
		{"a batch script from a step of two", firstOf2 + "SLURM_GTIDS=0", 41, false},
		{"the same, with its daemon hidden", firstOf2 + "SLURM_GTIDS=0", 30, false},
		{"a task with its daemon hidden", firstOf2 + "SLURM_GTIDS=0,1", 30, true},
	} {
		if env, err := parse(c.vars, c.parent); err != nil || (env.Launcher == "slurm") != c.task {
			t.Errorf("%s: got %+v, %v", c.what, env, err)
		}
	}
}

func TestVirtualLocalRank(t *testing.T) {
	for _, vars := range []string{"", "RANK=1 WORLD_SIZE=2 TORCHELASTIC_ERROR_FILE="} {
		if env, err := parse(torchrun+"LOCAL_RANK=0 "+vars, 30); err != nil || env.Rank != 1 {
			t.Errorf("with %q: got %+v, %v", vars, env, err)
		}
	}
}

func TestAPlaceBelongsToTheProcessThatClaimsIt(t *testing.T) {
	claim := func(vars string, pid int) string {
		return vars + " HUDDLE_JOINED=" + strings.ReplaceAll(processOf(vars, pid, 10).claims(joined), " ", "+") + " "
	}
	expect := func(vars string, pid int, launcher string) {
		t.Helper()
		if env, err := processOf(vars, pid, 11).read(); err != nil || env.Launcher != launcher {
			t.Errorf("%s\nprocess %d got %+v, %v; want launcher %q", vars, pid, env, err, launcher)
		}
	}
	for vars, launcher := range map[string]string{
		huddle: "huddle", torchrun: "torchrun", openMPI + "PMIX_RANK=4": "openmpi", hydra: "hydra", srun: "slurm",
		srun + openMPI + torchrun + huddle: "huddle", huddle + "PALS_RANKID=1": "huddle", huddle + imitated: "huddle",
	} {
		rank := claim(vars, 100)
		expect(rank, 100, launcher)
		expect(rank, 101, "")
		expect(claim(rank, 101), 101, "")
		expect(rank+huddle+"HUDDLE_NAME=new", 101, "huddle")
		expect(rank+huddle+"HUDDLE_RANK=0", 101, "huddle")
		expect(rank+"HUDDLE_DIR=/new HUDDLE_TIMEOUT=5", 101, "")
		expect(rank+openMPI+"PMIX_NAMESPACE=new", 101, "openmpi")
	}
}

func TestAPlaceIsRefusedUntilItsFirstProgramHasJoined(t *testing.T) {
	const lone = huddle + "HUDDLE_RANK=0 HUDDLE_SIZE=1 "
	for _, vars := range []string{huddle, torchrun, openMPI, hydra, srun, lone} {
		claim := func(vars, kind string, pid int) string {
			return vars + " HUDDLE_JOINED=" + strings.ReplaceAll(processOf(vars, pid, 10).claims(kind), " ", "+")
		}
		parent := claim(vars, started, 100)
		child := claim(claim(parent, started, 101), joined, 101)
		if env, err := processOf(parent, 100, 10).read(); err != nil || env.Launcher == "" {
			t.Errorf("%s\nthe parent got %+v, %v", vars, env, err)
		}
		if env, err := processOf(child, 101, 11).read(); (err == nil) != (vars == lone) || env.Size > 1 || env.Name != "" {
			t.Errorf("%s\nan early child got %+v, %v", vars, env, err)
		}
		if env, err := processOf(claim(parent, joined, 100), 101, 11).read(); err != nil || env.Launcher != "" {
			t.Errorf("%s\na late child got %+v, %v", vars, env, err)
		}
	}
}

func TestAncestorsTellWhosePlaceItIs(t *testing.T) {
	const lone, horovod = huddle + "HUDDLE_RANK=0 HUDDLE_SIZE=1 ", "HOROVOD_RANK=1 HOROVOD_SIZE=2 "
	const library = "7f00-7f01 r-xp 00000000 08:01 5 /usr/lib/libhuddle.so"
	const one = lone + imitated + "RANK=0 LOCAL_RANK=0 ROLE_RANK=0 WORLD_SIZE=1 LOCAL_WORLD_SIZE=1 ROLE_WORLD_SIZE=1 "
	const two, three = huddle + imitated, "RANK=2 LOCAL_RANK=2 WORLD_SIZE=3 LOCAL_WORLD_SIZE=3 "
	for what, c := range map[string]struct{ parent, maps, added, want string }{
		"a wrapper's global rank":        {two, "", "RANK=3 WORLD_SIZE=4", "huddle"},
		"the same, with its own port":    {two, "", "RANK=3 WORLD_SIZE=4 MASTER_PORT=2", "huddle"},
		"a wrapper's other RANK":         {two, "", "RANK=0", "huddle"},
		"the same, in a job of one":      {one, "", "RANK=8", "huddle"},
		"a wrapper's other sizes":        {two, "", three, "huddle"},
		"a script's job on its own port": {two, "", three + "MASTER_PORT=2", "torchrun"},
		"a script's job in a job of one": {one, "", three, "torchrun"},
		"the same, with no local size":   {one, "", "RANK=1 LOCAL_RANK=1 WORLD_SIZE=2", "error: LOCAL_WORLD_SIZE"},
		"torchrun inside a job of two":   {two, "", torchrun + "ROLE_NAME=default", "torchrun"},
		"a wrapper in a like directory":  {huddle, "5 /libhuddle-1.0/sh\n5 /libhuddle.so.d/libc.so\n", "", "huddle"},
		"a wrapper with a like name":     {huddle, "5 /bin/libhuddle-run\n5 libc.so\n", "", "huddle"},
		"a replaced library's host":      {huddle, library + ".1 (deleted)\n5 /lib/libc.so\n", "", "error: belongs to"},
		"mpirun inside huddle run":       {huddle, "", openMPI, "openmpi"},
		"torchrun inside a job of one":   {lone + imitated, "", torchrun, "torchrun"},
		"Horovod inside a job of one":    {lone, "", horovod, "error: HOROVOD_RANK"},
		"huddle run inside mpirun":       {openMPI, "", lone, "huddle"},
		"the same, behind a wrapper":     {openMPI + lone, "", "", "huddle"},
		"a wrapper that copies the rank": {huddle, "", horovod, "huddle"},
		"a C program's child":            {huddle, library, "", "error: belongs to the program that started"},
		"a C program's own ranks":        {huddle, library, "HUDDLE_NAME=new", "huddle"},
		"a launch under the same name":   {huddle, library, "HUDDLE_MARK=new", "huddle"},
	} {
		proc := maps.Clone(processes)
		proc["11/environ"] = &fstest.MapFile{Data: []byte(strings.Join(lastOfEach(c.parent), "\x00"))}
		proc["11/maps"] = &fstest.MapFile{Data: []byte(c.maps)}
		p := processOf(c.parent+c.added, 99, 11)
		p.proc = proc
		env, err := p.read()
		if text, refused := strings.CutPrefix(c.want, "error: "); refused && !strings.Contains(fmt.Sprint(err), text) || !refused && (err != nil || env.Launcher != text) {
			t.Errorf("%s: got %+v, %v; want %s", what, env, err, c.want)
		}
	}
}

// lastOfEach puts the words in the order of an environment, where the first wins.
func lastOfEach(words string) []string {
	fields := strings.Fields(words)
	slices.Reverse(fields)
	return fields
}

func TestNames(t *testing.T) {
	name := func(vars string, parent int) string {
		env, err := parse(vars, parent)
		if err != nil {
			t.Fatal(err)
		}
		return env.Name
	}
	// Ranks of one launch on one host share a row.
	seen := map[string]int{}
	for i, row := range [][]string{
		{name(huddle, 0), "job"},
		{name(torchrun, 0), name(torchrun+"LOCAL_RANK=0 RANK=2 TORCHELASTIC_ERROR_FILE=/t/x/attempt_0/0/error.json", 0)},
		{name(torchrun+"TORCHELASTIC_RESTART_COUNT=1", 0)},
		{name(torchrun+"MASTER_PORT=29501", 0)},
		{name(torchrun+"GROUP_RANK=1", 0)},
		{name(torchrun+"TORCHELASTIC_ERROR_FILE=/t/y/attempt_0/1/error.json", 0)},
		{name(openMPI, 0), name(openMPI+"OMPI_COMM_WORLD_LOCAL_RANK=0", 0)},
		{name(openMPI+"PMIX_NAMESPACE=78", 0)},
		{name(openMPI+"OMPI_MCA_orte_precondition_transports=ab", 0)},
		{name(hydra, 10), name(hydra, 11)},
		{name(hydra, 20)},
		{name(hydra+"I_MPI_HYDRA_UUID=ab", 0)},
		{name(srun, 0), name(srun+"SLURM_LOCALID=0 SLURM_PROCID=8", 0)},
		{name(srun+"SLURM_STEP_ID=1", 0)},
		{name(srun+"SLURM_NODEID=2", 0)},
		{name(srun+"SLURM_RESTART_COUNT=1", 0)},
	} {
		if other, ok := seen[row[0]]; ok || row[0] != row[len(row)-1] {
			t.Errorf("row %d has names %q; shared with row %d: %t", i, row, other, ok)
		}
		seen[row[0]] = i
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30": 30 * time.Second, " 30s\n": 30 * time.Second, "30 s": 30 * time.Second, "1.5": 1500 * time.Millisecond,
		"5m": 5 * time.Minute, "1m 30s": 90 * time.Second, "0": 0, "None": -1, "-1": -1, "-5m": -1,
	} {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("%q gave %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", " ", "soon", "1m30", "1 30s", "1,5", "NaN", "1e3", "99999999999999999999"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q gave %v", text, got)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, vars := range []string{huddle + "HUDDLE_TIMEOUT=1.5", torchrun, openMPI, hydra, srun, sbatch} {
		f.Add(vars, "1m 30s")
	}
	f.Fuzz(func(t *testing.T, vars, duration string) {
		if d, err := ParseDuration(duration); err == nil && d < -1 {
			t.Errorf("%q gave %v", duration, d)
		}
		e, err := parse(vars, 11)
		sound := 0 <= e.Rank && e.Rank < e.Size && e.Size <= e.WorldSize
		if err == nil && (!sound || (e.Name == "") != (e.Launcher == "")) {
			t.Errorf("%q gave %+v", vars, e)
		}
	})
}
