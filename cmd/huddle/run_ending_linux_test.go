//go:build amd64 || arm64

package main

import (
	"bufio"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
)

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
