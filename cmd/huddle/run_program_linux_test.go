//go:build amd64 || arm64

package main

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/huddle/huddle/internal/testkit/testexec"
)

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
