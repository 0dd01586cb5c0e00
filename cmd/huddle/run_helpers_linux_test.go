//go:build amd64 || arm64

package main

import (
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
