//go:build amd64 || arm64

package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/huddle/huddle/internal/machine/host"
	"github.com/huddle/huddle/internal/testkit/testexec"
)

// prelude gives the ranks' scripts a way to wait for each other: "mark NAME"
// records the shell's pid in a file, and "await NAME..." waits for such files.
const prelude = `r=$HUDDLE_RANK
mark() { echo $$ >$1.tmp; mv $1.tmp $1; }
await() { for f; do until [ -e $f ]; do sleep 0.02; done; done; }
await_exit() { await $1; while kill -0 $(cat $1) 2>/dev/null; do sleep 0.02; done; }
idle() { while :; do sleep 0.05; done; }
`

// ranks returns "huddle run" with a shell script as its program.
func ranks(t *testing.T, flags, script string) *exec.Cmd {
	return huddle(t, slices.Concat([]string{"run"}, strings.Fields(flags), []string{"sh", "-c", prelude + script})...)
}

// wrapped runs script as the child of a shell that dies at the first signal.
func wrapped(script string) string { return "sh -c '" + prelude + script + "' & wait" }

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > 30*time.Second {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

// marked waits for marks, and returns the pids in them.
func marked(t *testing.T, cmd *exec.Cmd, names ...string) (pids []int) {
	t.Helper()
	for _, name := range names {
		eventually(t, "the mark "+name, func() bool {
			text, _ := os.ReadFile(filepath.Join(cmd.Dir, name))
			pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
			if err == nil {
				pids = append(pids, pid)
			}
			return err == nil
		})
	}
	return pids
}

// state returns a process's state letter, which is Z if it is dead or gone.
func state(pid int) string {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return "Z"
	}
	return strings.Replace(strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))[0], "X", "Z", 1)
}

func running(pid int) bool { return state(pid) != "Z" }

func send(t *testing.T, cmd *exec.Cmd, sig syscall.Signal) {
	t.Helper()
	if err := cmd.Process.Signal(sig); err != nil {
		t.Fatal(err)
	}
}

func sortedLines(text string) []string {
	return slices.Sorted(strings.SplitSeq(strings.TrimSuffix(text, "\n"), "\n"))
}

func TestRunStatus(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags, script string
		status        int
		says          string
	}{
		"exit":   {"-n 3", `[ $r = 1 ] && exit 7; idle`, 7, "huddle: rank 1 exited with status 7"},
		"signal": {"-n 3", `[ $r = 2 ] && kill -KILL $$; idle`, 137, "rank 2 was killed by SIGKILL"},
		"earlier of two": {
			"-n 2", `[ $r = 1 ] && { mark a; exit 3; }; await_exit a; sleep 0.1; exit 4`, 3, "rank 1 exited"},
		"a stopped rank's status": {
			"-n 2", `[ $r = 0 ] && { await a; exit 1; }; trap "exit 9" TERM; mark a; idle`, 1, "rank 0 exited"},
		"a frozen rank": {
			"-n 2 -grace 1h", `[ $r = 0 ] && { await a; sleep 0.1; exit 5; }; trap exit TERM; mark a; kill -STOP $$; idle`, 5, "rank 0 exited"},
		"enough left": {
			"-n 3 -min 2", `[ $r = 0 ] && { mark a; exit 7; }; await_exit a; sleep 0.7`, 0, "rank 0 exited with status 7; carrying on with 2 of 3"},
		"too few left": {
			"-n 3 -min 2", `case $r in 2) mark a; exit 7;; 0) await_exit a; sleep 0.1; exit 8;; esac; idle`, 7, "rank 2 exited with status 7; then rank 0 exited with status 8, leaving fewer than 2\n"},
		"no limit to grace": {
			"-n 2 -grace none", `[ $r = 0 ] && { await a; kill -KILL $$; }; trap "sleep 0.3; echo saved; exit" TERM; mark a; idle`, 137, "[1] saved"},
		"no grace": {
			"-n 2 -grace 0", `[ $r = 0 ] && { await a; kill -KILL $$; }; trap "" TERM; mark a; idle`, 137, "not stopped after 0s"},
		"out of restarts": {"-n 1 -restarts 2", `exit $((10 + HUDDLE_RESTART))`, 12, "restart 2 of 2"},
		"time limit":      {"-n 2 -time-limit 100ms -restarts 1", `idle`, 124, "time limit of 100ms"},
		"bad log dir":     {"-n 1 -log-dir /dev/null/logs", `true`, 1, "log directory"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			begin(t, ranks(t, c.flags, c.script))().expect(t, c.status, c.says)
		})
	}
}

// execMayFail skips a test under an emulator. In QEMU 7.2, a forked child whose exec
// has failed can wait for ever, as it exits, on a lock of the emulator's own.
func execMayFail(t *testing.T) {
	if testexec.Emulator() != "" {
		t.Skip("an emulator can deadlock after a failed exec")
	}
}

func TestRunBadProgram(t *testing.T) {
	execMayFail(t)
	t.Parallel()
	for program, status := range map[string]int{"no-such-program": 127, "./no-such-file": 127, "/dev/null": 126} {
		begin(t, huddle(t, "run", "-n", "2", "-restarts", "1", program))().expect(t, status, "cannot start rank 0", program)
	}
}

func TestRunSuggestsTheProgramInThisDirectory(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		program, path string
		status        int
		suggests      bool
	}{
		{"prog", "/nowhere", 127, true},
		{"prog", ".", 126, true}, // os/exec refuses what it finds there
		{"folder", "/nowhere", 127, false},
		{"absent", "/nowhere", 127, false},
	} {
		cmd := huddle(t, "run", "-n", "2", c.program)
		cmd.Env = append(cmd.Env, "PATH="+c.path)
		if err := errors.Join(os.WriteFile(cmd.Dir+"/prog", nil, 0o777), os.Mkdir(cmd.Dir+"/folder", 0o777)); err != nil {
			t.Fatal(err)
		}
		if got := begin(t, cmd)(); got.status != c.status || strings.Contains(got.stderr, "write ./"+c.program) != c.suggests {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestRunSaysToBuildSource(t *testing.T) {
	execMayFail(t)
	t.Parallel()
	for program, want := range map[string]struct {
		status int
		says   string
	}{
		"./main.go": {126, "./main.go is Go source, not a program: build it first"},
		"main.go":   {127, "main.go is Go source, not a program: build it first"},
		"./folder":  {126, "./folder is a directory, not a program: build it first"},
		"folder":    {127, "folder is a directory, not a program: build it first"},
		"main.py":   {127, "name the interpreter too: python main.py"},
		"./gone.go": {127, "no such file or directory\n"},
	} {
		cmd := huddle(t, "run", "-n", "2", program)
		if err := errors.Join(os.WriteFile(cmd.Dir+"/main.go", nil, 0o666), os.WriteFile(cmd.Dir+"/main.py", nil, 0o666), os.Mkdir(cmd.Dir+"/folder", 0o777)); err != nil {
			t.Fatal(err)
		}
		begin(t, cmd)().expect(t, want.status, want.says)
	}
}

func TestRunEnvironment(t *testing.T) {
	t.Parallel()
	const script = `echo $HUDDLE_NAME $r/$HUDDLE_SIZE $GOMAXPROCS $HUDDLE_TIMEOUT $(cat)`
	cpus := host.ReadCPUs().Usable()
	cmd := ranks(t, "-n 2 -name job -timeout 90s", script)
	cmd.Stdin = strings.NewReader("input")
	begin(t, cmd)().expect(t, 0,
		fmt.Sprintf("[0] job 0/2 %d 1m30s input\n", max(2, cpus/2)),
		fmt.Sprintf("[1] job 1/2 %d 1m30s\n", max(2, cpus/2)))

	begin(t, ranks(t, "-n 1 -name job", script))().expect(t, 0, fmt.Sprintf("job 0/1 %d\n", max(2, cpus)))

	cmd = ranks(t, "-n 2 -name job", script)
	cmd.Env = append(cmd.Env, "GOMAXPROCS=7", "HUDDLE_RANK=9")
	begin(t, cmd)().expect(t, 0, "[1] job 1/2 7\n")
}

func TestRunSetsTorchrunsVariables(t *testing.T) {
	t.Parallel()
	const script = `echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK $MASTER_ADDR $TORCHELASTIC_RUN_ID \
		$TORCHELASTIC_RESTART_COUNT/$TORCHELASTIC_MAX_RESTARTS $TORCHELASTIC_USE_AGENT_STORE $OMP_NUM_THREADS $PYTHONUNBUFFERED
		[ $HUDDLE_RESTART$r != 00 ] || kill -KILL $$`
	for threads, want := range map[string]string{"": "1", "5": "5"} {
		size := min(host.ReadCPUs().Usable(), 64) + 1
		if size > 64 && threads == "" {
			continue // A rank for each CPU would be too many.
		}
		cmd := ranks(t, fmt.Sprintf("-n %d -name job -restarts 1", size), script)
		cmd.Env = append(cmd.Env, "OMP_NUM_THREADS="+threads, "PYTHONUNBUFFERED=", "RANK=7", "MASTER_ADDR=outer", "TORCHELASTIC_USE_AGENT_STORE=True")
		begin(t, cmd)().expect(t, 0, fmt.Sprintf("[1] 1/%d 1/%[1]d 0 127.0.0.1 job 1/1 False %s 1\n", size, want))
	}
}

func TestRunKeepsAPortAndAStoreForEachAttempt(t *testing.T) {
	t.Parallel()
	cmd := ranks(t, "-n 2 -restarts 1 -prefix=false", `echo $HUDDLE_RESTART >>$HUDDLE_STORE; mark $HUDDLE_RESTART-$r; await $HUDDLE_RESTART-0 $HUDDLE_RESTART-1
		[ $HUDDLE_RESTART = 1 ] || kill -KILL $$
		cat $HUDDLE_STORE; echo $MASTER_PORT >tmp$r; mv tmp$r port$r; await done`)
	wait := begin(t, cmd)
	ports := marked(t, cmd, "port0", "port1")
	address := &syscall.SockaddrInet4{Port: ports[0], Addr: [4]byte{127, 0, 0, 1}}
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer syscall.Close(fd)
	if err := syscall.Bind(fd, address); ports[0] != ports[1] || !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("the ports are %v, and taking the first gave %v", ports, err)
	}
	if err := errors.Join(syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1), syscall.Bind(fd, address), syscall.Listen(fd, 1)); err != nil {
		t.Errorf("a server cannot use the port: %v", err)
	}
	if err := os.WriteFile(cmd.Dir+"/done", nil, 0o666); err != nil {
		t.Fatal(err)
	}
	if got := wait(); got.status != 0 || got.stdout != "1\n1\n1\n1\n" {
		t.Errorf("want each rank to read only this attempt's two lines; got %+v", got)
	}
}

func TestRestartRunsTheProgramAsLaunchedOrSaysThatItChanged(t *testing.T) {
	t.Parallel()
	const changed = "has changed since the job was launched"
	for name, c := range map[string]struct {
		command, change string
		status          int
		says            string
	}{
		"a binary is replaced":    {"./shell job", "cp /bin/false new; mv new shell", 0, "restarted"},
		"a binary is removed":     {"./shell job", "rm shell", 0, "restarted"},
		"a link is moved":         {"./link job", "ln -sf /bin/false link", 0, "restarted"},
		"a binary is touched":     {"./shell job", "touch -t 200001010000 shell", 0, "restarted"},
		"a script is touched":     {"./job.sh", "touch -t 200001010000 job.sh", 0, "restarted"},
		"a script is copied back": {"sh job", "cp job new; mv new job", 0, "restarted"},
		"a script is removed":     {"sh job", "rm job", 126, "job " + changed},
		"a script after options":  {"env A=1 /bin/sh -o nounset job", "echo >>job", 126, "job " + changed},
		"a script's state":        {"./job.sh state.sh", "echo >>state.sh", 0, "restarted"},
		"an interpreter's data":   {"sh job job.sh", "echo >>job.sh", 0, "restarted"},
		"a command's state":       {"sh -ec ./job.sh; state.sh", "echo >>state.sh", 0, "restarted"},
		"a script is edited":      {"./job.sh", "echo >>job.sh", 126, "./job.sh " + changed},
		"an interpreter's script": {"sh job.sh", "echo >>job.sh", 126, "job.sh " + changed},
		"behind a wrapper":        {"env ./shell job", "cp /bin/false new; mv new shell", 126, "./shell " + changed},
		"data is rewritten":       {"./job.sh job", "echo >>job", 0, "restarted"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := huddle(t, strings.Fields("run -n 1 -restarts 1 "+c.command)...)
			script := `[ $HUDDLE_RESTART = 1 ] && echo restarted && exit; ` + c.change + "; kill -KILL $$"
			setup := exec.Command("sh", "-c", `cp /bin/sh shell; ln -s shell link; echo "$0" >job; (echo '#!/bin/sh'; cat job) >job.sh; cp job.sh state.sh; chmod +x job.sh`, script)
			setup.Dir = cmd.Dir
			if err := setup.Run(); err != nil {
				t.Fatal(err)
			}
			begin(t, cmd)().expect(t, c.status, c.says)
		})
	}
}

func TestRunNamesAreFresh(t *testing.T) {
	t.Parallel()
	const script = `echo $HUDDLE_NAME; mark $HUDDLE_RESTART-$r; await $HUDDLE_RESTART-0 $HUDDLE_RESTART-1; [ $HUDDLE_RESTART = 1 ]`
	waits := []func() outcome{
		begin(t, ranks(t, "-n 2 -restarts 5 -prefix=false", script)),
		begin(t, ranks(t, "-n 2 -restarts 5 -prefix=false", script)),
	}
	var all string
	for _, wait := range waits {
		got := wait()
		got.expect(t, 0, "restart 1 of 5")
		all += got.stdout
	}
	if names := sortedLines(all); len(names) != 8 || len(slices.Compact(names)) != 4 {
		t.Errorf("want a name for each attempt of each launch, shared by its 2 ranks; got:\n%s", all)
	}
}

func TestRunBind(t *testing.T) {
	t.Parallel()
	var want []string
	for _, cpu := range host.ReadCPUs().Allowed {
		want = append(want, strconv.Itoa(cpu))
	}
	if len(want) > 64 {
		t.Skip("a rank for each CPU would be too many")
	}
	got := begin(t, ranks(t, fmt.Sprintf("-n %d -bind -prefix=false", len(want)), `grep Cpus_allowed_list /proc/self/status | cut -f2`))()
	got.expect(t, 0)
	if slices.Sort(want); !slices.Equal(sortedLines(got.stdout), want) {
		t.Errorf("ranks ran on %q, want one each of %q", got.stdout, want)
	}
}

func TestRunWholeLines(t *testing.T) {
	t.Parallel()
	got := begin(t, ranks(t, "-n 3", `for i in 1 2 3; do head -c 102400 /dev/zero | tr '\0' $r; echo; done; printf end$r; printf oops >&2`))()
	got.expect(t, 0)
	var want []string
	for r := range 3 {
		long := fmt.Sprintf("[%d] %s", r, strings.Repeat(strconv.Itoa(r), 100<<10))
		want = append(want, long, long, long, fmt.Sprintf("[%d] end%d", r, r))
	}
	if lines := sortedLines(got.stdout); !slices.Equal(lines, want) || !strings.HasSuffix(got.stdout, "\n") {
		t.Errorf("got lines that begin %.12q", lines)
	}
	if !slices.Equal(sortedLines(got.stderr), []string{"[0] oops", "[1] oops", "[2] oops"}) {
		t.Errorf("standard error is %q", got.stderr)
	}
}

func TestRunLogsAndFilter(t *testing.T) {
	t.Parallel()
	cmd := ranks(t, "-n 4 -show 0,2-3 -log-dir a/logs", `echo out$r; echo err$r >&2`)
	got := begin(t, cmd)()
	if lines := sortedLines(got.stdout + got.stderr); !slices.Equal(lines, []string{"[0] err0", "[0] out0", "[2] err2", "[2] out2", "[3] err3", "[3] out3"}) {
		t.Errorf("shown: %q", lines)
	}
	for r := range 4 {
		log, err := os.ReadFile(fmt.Sprintf("%s/a/logs/rank-%d.log", cmd.Dir, r))
		if err != nil || !slices.Equal(sortedLines(string(log)), []string{fmt.Sprint("err", r), fmt.Sprint("out", r)}) {
			t.Errorf("log of rank %d: %q, %v", r, log, err)
		}
	}
}

func TestRunOutputPipe(t *testing.T) {
	t.Parallel()
	for name, status := range map[string]int{"closed": 141, "stalled": 143} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, w, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer r.Close()
			cmd := ranks(t, "-n 2", `mark $r; await 0 1; exec yes`)
			cmd.Stdout = w
			wait := begin(t, cmd)
			w.Close()
			if _, err := bufio.NewReader(r).ReadString('\n'); err != nil {
				t.Fatal(err)
			}
			if name == "closed" {
				r.Close()
			} else {
				time.Sleep(100 * time.Millisecond) // for the pipe to fill
				send(t, cmd, syscall.SIGTERM)
			}
			wait().expect(t, status)
			if slices.ContainsFunc(marked(t, cmd, "0", "1"), running) {
				t.Error("a rank is still running")
			}
		})
	}
}

func TestRunCtrlC(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ grace, wrapper, program, says string }{
		"a rank needs its grace after its wrapper has died": {
			"1h", "", `trap "kill \$PPID; sleep 0.3; echo saved; exit" INT;`, "[1] saved"},
		"a rank is deaf": {"100ms", `trap "" INT TERM;`, "", "killing the ranks"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := ranks(t, "-n 2 -restarts 1 -grace "+c.grace, c.wrapper+"sh -c '"+prelude+c.program+"mark $r; idle'; echo not reached")
			wait := begin(t, cmd)
			pids := marked(t, cmd, "0", "1")
			send(t, cmd, syscall.SIGINT)
			wait().expect(t, 130, c.says, "stopped by SIGINT")
			if slices.ContainsFunc(pids, running) {
				t.Error("a rank is still running")
			}
		})
	}
}

func TestRunSecondCtrlCKills(t *testing.T) {
	t.Parallel()
	cmd := ranks(t, "-n 1 -grace 1h", `trap "mark heard" INT; mark ready; idle`)
	wait := begin(t, cmd)
	for _, mark := range []string{"ready", "heard"} {
		marked(t, cmd, mark)
		send(t, cmd, syscall.SIGINT)
	}
	wait().expect(t, 130)
}

func TestRunLauncherKilled(t *testing.T) {
	t.Parallel()
	cmd := ranks(t, "-n 2", "mark wrapper$r; echo up; "+wrapped(`trap "" HUP INT TERM PIPE IO; mark $r; exec sleep 60`))
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	wait := begin(t, cmd)
	// Once the launcher carries a rank's output, it has finished starting it.
	for lines, n := bufio.NewScanner(stdout), 0; n < 2 && lines.Scan(); {
		n++
	}
	pids := marked(t, cmd, "0", "1", "wrapper0", "wrapper1")
	send(t, cmd, syscall.SIGKILL)
	wait()
	eventually(t, "the ranks to die", func() bool { return !slices.ContainsFunc(pids, running) })
}

func TestRunPassesSignalsOn(t *testing.T) {
	t.Parallel()
	cmd := ranks(t, "-n 1", `trap "echo poked; exit 0" USR1; sleep 60 & mark ready; wait`)
	wait := begin(t, cmd)
	rank := marked(t, cmd, "ready")[0]
	send(t, cmd, syscall.SIGTSTP)
	eventually(t, "Ctrl-Z to stop the job", func() bool { return state(rank) == "T" && state(cmd.Process.Pid) == "T" })
	send(t, cmd, syscall.SIGCONT)
	send(t, cmd, syscall.SIGUSR1)
	wait().expect(t, 0, "[0] poked")
}

func TestRunEndsWhatARankLeavesBehind(t *testing.T) {
	t.Parallel()
	cmd := ranks(t, "-n 1 -grace 100ms", "("+wrapped(`trap "" TERM; mark child; idle`)+") & await child")
	begin(t, cmd)().expect(t, 0)
	if running(marked(t, cmd, "child")[0]) {
		t.Error("the child is still running")
	}
}

func TestRunDoesNotWaitForADaemon(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("setsid"); err != nil {
		t.Skip("needs setsid")
	}
	cmd := ranks(t, "-n 1", "setsid sh -c '"+prelude+"mark daemon; exec sleep 90' & await daemon; printf last")
	got := begin(t, cmd)()
	if err := syscall.Kill(marked(t, cmd, "daemon")[0], syscall.SIGKILL); err != nil {
		t.Errorf("the daemon did not outlive the job: %v", err)
	}
	got.expect(t, 0, "[0] last\n")
}

func TestRunReachesOtherProcessGroups(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("timeout"); err != nil {
		t.Skip("needs timeout")
	}
	for victim, status := range map[string]int{"launcher": 143, "wrapper": 137} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			cmd := ranks(t, "-n 1 -grace 100ms", "mark wrapper; timeout -s KILL 60 sh -c '"+prelude+`trap "" TERM; mark program; idle'; echo done`)
			wait := begin(t, cmd)
			pids := marked(t, cmd, "wrapper", "program")
			if victim == "launcher" {
				send(t, cmd, syscall.SIGTERM)
			} else if err := syscall.Kill(pids[0], syscall.SIGKILL); err != nil {
				t.Fatal(err)
			}
			wait().expect(t, status)
			if slices.ContainsFunc(pids, running) {
				t.Error("the program is still running")
			}
		})
	}
}

func TestRunLeavesDataAlone(t *testing.T) {
	t.Parallel()
	got := begin(t, ranks(t, "-n 1 -prefix=false", `printf data; exec >&-; sleep 0.1; echo later >&2`))()
	if got.stdout != "data" || got.stderr != "later\n" {
		t.Errorf("got %+v", got)
	}
}

func TestRunNoticesOtherHosts(t *testing.T) {
	t.Parallel()
	for world, want := range map[string]bool{"1": false, "2": true} {
		cmd := ranks(t, "-n 1", "true")
		cmd.Env = append(cmd.Env, "RANK=0", "WORLD_SIZE="+world, "LOCAL_RANK=0", "LOCAL_WORLD_SIZE=1", "MASTER_PORT=1")
		if got := begin(t, cmd)(); got.status != 0 || strings.Contains(got.stderr, "spans hosts") != want {
			t.Errorf("in a world of %s: %+v", world, got)
		}
	}
}

func TestBenchKeepsTheLaunchersStatus(t *testing.T) {
	t.Parallel()
	cmd := huddle(t, strings.Fields("bench -json -sizes 8,64M -samples 3 -iters 1000")...)
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	wait := begin(t, cmd)
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	send(t, cmd, syscall.SIGINT)
	wait().expect(t, 130, "stopped by SIGINT")
}
