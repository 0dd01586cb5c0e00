//go:build amd64 || arm64

package main

import (
	"fmt"
	"testing"

	"github.com/huddle/huddle/internal/host"
	"github.com/huddle/huddle/simd"
)

func TestDoctor(t *testing.T) {
	t.Parallel()
	begin(t, huddle(t, "doctor"))().expect(t, 0,
		simd.Level(), fmt.Sprint(host.ReadCPUs().Usable(), " usable"), "machine memory",
		"inline path", "staged path", "direct path", "ok on 2 processes")
}

func TestDoctorCanFail(t *testing.T) {
	t.Parallel()
	cmd := huddle(t, "doctor")
	cmd.Env = append(cmd.Env, "HUDDLE_DIR=/dev/null/dir")
	begin(t, cmd)().expect(t, 1, "/dev/null", "the self-test failed")
}
