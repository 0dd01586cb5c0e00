//go:build amd64 || arm64

package main

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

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

func TestRunLeavesDataAlone(t *testing.T) {
	t.Parallel()
	got := begin(t, ranks(t, "-n 1 -prefix=false", `printf data; exec >&-; sleep 0.1; echo later >&2`))()
	if got.stdout != "data" || got.stderr != "later\n" {
		t.Errorf("got %+v", got)
	}
}
