//go:build linux && (amd64 || arm64) && !failpoints

package failtest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/machine/race"
)

func at(context.Context, failpoint.Point, func()) context.Context {
	panic("this build has no failpoints")
}

// runWithPoints runs no test in this binary. It builds one that has the failpoints, and
// hands it every flag, so that it also writes the log that go test caches by.
func runWithPoints(*testing.M) int {
	dir, err := os.MkdirTemp("", "failtest")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "failtest.test")
	for _, cmd := range []*exec.Cmd{
		exec.Command("go", "test", "-c", "-vet=off", "-ldflags=-w", "-tags=failpoints", fmt.Sprint("-race=", race.Enabled), "-o", binary),
		exec.Command(binary, os.Args[1:]...),
	} {
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			fmt.Println(filepath.Base(cmd.Path)+":", err)
			return 1
		}
	}
	return 0
}
