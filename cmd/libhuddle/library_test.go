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
	"strings"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
)

// TestFromC builds the library, and runs C programs on it. Without a C compiler there is
// no cgo, and so no test.
func TestFromC(t *testing.T) {
	if testing.Short() {
		t.Skip("builds the library")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	run := func(t *testing.T, args ...string) string {
		t.Helper()
		out, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", args, err, out)
		}
		return string(out)
	}
	dir := t.TempDir()
	library, huddle := filepath.Join(dir, "libhuddle.so"), filepath.Join(dir, "huddle")
	run(t, "go", "build", "-buildmode=c-shared", "-buildvcs=false", "-o", library, ".")
	run(t, "go", "build", "-buildvcs=false", "-o", huddle, "../huddle")
	compile := func(source string) string {
		program := filepath.Join(dir, filepath.Base(source)+".out")
		cc := strings.Fields(cmp.Or(os.Getenv("CC"), "cc"))
		run(t, append(cc, "-std=c99", "-pedantic", "-Wall", "-Werror", "-I.", "-o", program, source, library)...)
		return program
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
			out := run(t, huddle, "run", "-n", "3", "-min", fmt.Sprint(survivors), "-time-limit", "1m", checks, name)
			if strings.Count(out, "passed") != survivors {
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
