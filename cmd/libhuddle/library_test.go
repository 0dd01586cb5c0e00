//go:build linux && cgo && (amd64 || arm64)

package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
)

// A toolchain builds C programs on the library.
type toolchain struct{ dir, library string }

// build builds the library. Without a C compiler there is no cgo, and so no test.
func build(t testing.TB) toolchain {
	t.Helper()
	if testing.Short() {
		t.Skip("builds the library")
	}
	dir := t.TempDir()
	w := toolchain{dir, filepath.Join(dir, "libhuddle.so")}
	run(t, "go", "build", "-buildmode=c-shared", "-buildvcs=false", "-ldflags=-w", "-o", w.library, ".")
	return w
}

// compile returns the program of a source file.
func (w toolchain) compile(t testing.TB, source string, flags ...string) string {
	t.Helper()
	program := filepath.Join(w.dir, rand.Text())
	cc := strings.Fields(cmp.Or(os.Getenv("CC"), "cc"))
	run(t, slices.Concat(cc, []string{"-std=c99", "-O1", "-Wall", "-Werror", "-I.", "-o", program, source}, flags)...)
	return program
}

func run(t testing.TB, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", args, err, out)
	}
	return string(out)
}

// TestFromC runs C programs on the library.
func TestFromC(t *testing.T) {
	w, ctx := build(t), t.Context()
	library, huddle := w.library, filepath.Join(w.dir, "huddle")
	run(t, "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", huddle, "../huddle")
	compile := func(source string) string { return w.compile(t, source, "-pedantic", library) }

	for how, flag := range map[string]string{"linked": library, "dlopen": `-DLIBRARY="` + library + `"`} {
		guest := w.compile(t, "testdata/guest.c", flag, "-rdynamic", "-pthread", "-lm", "-ldl")
		for _, name := range []string{
			"environment", "late_signal", "late_sigaction", "early_handlers", "shared_signals", "blocked_signals",
			"floats", "flushing", "files", "identity", "limits", "pinned", "repinned", "openmp", "threads", "loading",
		} {
			t.Run("guest/"+how+"/"+name, func(t *testing.T) {
				t.Parallel()
				if out := run(t, guest, name); !strings.Contains(out, "passed") {
					t.Errorf("it did not pass:\n%s", out)
				}
			})
		}
	}

	polling := w.compile(t, "testdata/polling.c", library, "-pthread")
	for _, question := range []string{"lost", "rank_of_null"} {
		t.Run("polling/"+question, func(t *testing.T) { run(t, polling, question) })
	}

	t.Run("symbols", func(t *testing.T) {
		file, err := elf.Open(library)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		symbols, err := file.DynamicSymbols()
		if err != nil {
			t.Fatal(err)
		}
		for _, s := range symbols {
			if strings.HasPrefix(s.Name, "go") {
				t.Errorf("the library exports %s", s.Name)
			}
		}
	})

	t.Run("example", func(t *testing.T) {
		out := run(t, huddle, "run", "-n", "3", compile("example/main.c"))
		for rank := range 3 {
			if want := fmt.Sprintf("rank %d follows rank %d, and pi is 3.141592654", rank, (rank+2)%3); !strings.Contains(out, want) {
				t.Errorf("the output lacks %q:\n%s", want, out)
			}
		}
	})

	checks := compile("testdata/checks.c")
	for name, survivors := range map[string]int{
		"collectives": 3, "messages": 3, "background": 3, "memory": 3, "bad_input": 3, "giving_up": 3, "death": 2,
		"groups": 3, "group_death": 2, "timeouts": 3, "interrupts": 3,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out := run(t, huddle, "run", "-n", "3", "-min", fmt.Sprint(survivors), "-time-limit", "1m", checks, name)
			if strings.Count(out, "passed") != survivors {
				t.Errorf("not all ranks passed:\n%s", out)
			}
		})
	}

	t.Run("helper_faults", func(t *testing.T) {
		t.Parallel()
		out := run(t, "env", "HUDDLE_RECIPE=threads=2", huddle, "run", "-n", "3", "-time-limit", "1m", checks, "helper_faults")
		if strings.Count(out, "passed") != 3 {
			t.Errorf("not all ranks passed:\n%s", out)
		}
	})

	// Between them, these take every path, with one chunk and with many.
	model := w.compile(t, "testdata/model.c", "-pedantic", library)
	for size, setting := range map[int]string{1: "HUDDLE_CHUNK=", 2: "HUDDLE_CHUNK=1k", 3: "HUDDLE_CHUNK=", 4: "HUDDLE_INLINE=16"} {
		t.Run(fmt.Sprint("model/ranks=", size), func(t *testing.T) {
			n := strconv.Itoa(size)
			out := run(t, "env", setting, huddle, "run", "-n", n, "-time-limit", "2m", model, n, "1000")
			if strings.Count(out, "passed") != size {
				t.Errorf("not all ranks passed:\n%s", out)
			}
		})
	}

	t.Run("with_go", func(t *testing.T) {
		name, x, done := rand.Text(), []float64{1}, make(chan error, 1)
		go func() {
			c, err := collective.Join(ctx, collective.Config{Name: name, Size: 2})
			if err == nil {
				defer c.Close()
				err = collective.AllReduce(ctx, c, x, collective.Mean)
			}
			done <- err
		}()
		run(t, checks, "with_go", name)
		if err := <-done; err != nil || x[0] != 1.5 {
			t.Errorf("got %v, %v", x, err)
		}
	})
}
