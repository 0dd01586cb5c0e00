package launchenv

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
)

// underSrun reports whether p is a task of a step, with the other tasks for peers.
// Much else has the variables of one.
func underSrun(p process) bool {
	const firstSpecialStep = 0xfffffff0 // batch, extern and interactive steps
	step, err := strconv.ParseUint(p.get("SLURM_STEP_ID"), 10, 32)
	if err != nil { // Only a step has further tasks, so its variables were not all passed on.
		return p.has("SLURM_PROCID") && p.get("SLURM_PROCID") != "0"
	}
	return step < firstSpecialStep && !inPtyShell(p) && !inBatchScript(p)
}

// inPtyShell is true for what is typed after "srun --pty bash". A further srun inherits
// the port, so in a step of several tasks it is this one's command that tells.
func inPtyShell(p process) bool {
	task := process{proc: p.proc}
	task.PID, _ = strconv.Atoi(p.get("SLURM_TASK_PID"))
	return p.has("SLURM_PTY_PORT") && (p.get("SLURM_STEP_NUM_TASKS") == "1" || bareShell.Match(task.file("cmdline")))
}

// bareShell matches the command line of a shell that has flags at most, and so no script.
var bareShell = regexp.MustCompile(`^([^\x00]*/)?-?((ba|da|z|k|t?c|fi)?sh)(\x00-[^\x00]*)*\x00*$`)

// inBatchScript is true in a script that was submitted from a step, and so has that
// step's variables. The daemon above it has a title such as "slurmstepd: [7.batch]".
// Where that is hidden, the script's list of one task may yet belie the step's.
func inBatchScript(p process) bool {
	if daemon, ok := p.ancestor("slurmstepd"); ok {
		return bytes.Contains(daemon.file("cmdline"), []byte(".batch]"))
	}
	return p.get("SLURM_GTIDS") == "0" && p.get("SLURM_NODEID") == "0" && tasksOnNode(p.get("SLURM_STEP_TASKS_PER_NODE"), 0) > 1
}

func readSlurm(r *reader) Env {
	e := Env{Rank: r.number("SLURM_LOCALID", 0)}
	_, e.WorldSize = r.rankOf("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
	node, layout := r.number("SLURM_NODEID", 0), r.need("SLURM_STEP_TASKS_PER_NODE")
	if e.Size = tasksOnNode(layout, node); e.Rank >= e.Size || e.Size > e.WorldSize {
		r.fail("SLURM_STEP_TASKS_PER_NODE is %q, which does not fit SLURM_LOCALID %d on SLURM_NODEID %d with SLURM_STEP_NUM_TASKS %d",
			layout, e.Rank, node, e.WorldSize)
	}
	step := "slurm-" + r.need("SLURM_JOB_ID") + "." + r.need("SLURM_STEP_ID")
	e.Name = hashedName(step, r.get("SLURM_CLUSTER_NAME"), r.get("SLURM_RESTART_COUNT"), r.get("SLURM_NODEID"))
	return e
}

// tasksOnNode looks a node up in a list such as "2(x3),1", which stands for
// 2, 2, 2, 1. It returns 0 if the list is damaged or too short.
func tasksOnNode(layout string, node int) int {
	for run := range strings.SplitSeq(layout, ",") {
		count, times, repeated := strings.Cut(strings.TrimSuffix(run, ")"), "(x")
		if !repeated {
			times = "1"
		}
		tasks, _ := strconv.Atoi(count)
		nodes, _ := strconv.Atoi(times)
		if tasks < 1 || nodes < 1 {
			break
		}
		if node < nodes {
			return tasks
		}
		node -= nodes
	}
	return 0
}
