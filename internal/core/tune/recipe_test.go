package tune

import (
	"strings"
	"testing"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/cpu"
)

func TestRecipesReadBack(t *testing.T) {
	for text, want := range map[string]Recipe{
		"memmove":                 {},
		"direct,stream,threads=8": {Direct: true, Copy: cpu.Stream, Threads: 8},
		"movsb,chunk=100":         {Copy: cpu.Movsb, Chunk: 100},
		"movsb,weave,writeback,chunk=64k,ahead=4": {Copy: cpu.Movsb, Weave: true, WriteBack: true, Chunk: 64 << 10, Ahead: 4},
	} {
		t.Setenv("HUDDLE_RECIPE", " "+strings.ToUpper(text))
		tuning, err := Read(2)
		got := For(&layout.Job{Size: 2, Tuning: tuning}, 2, true).Pinned
		if err != nil || got == nil || *got != want || got.String() != text {
			t.Errorf("%s gives %v, %v", text, got, err)
		}
	}
	for _, bad := range []string{"fast", "movsb,", "chunk", "chunk=0", "chunk=2M", "ahead=17", "threads=0", "threads=many", "weave=1"} {
		t.Setenv("HUDDLE_RECIPE", bad)
		if _, err := Read(2); err == nil || !strings.Contains(err.Error(), "HUDDLE_RECIPE") {
			t.Errorf("%s: got %v", bad, err)
		}
	}
}
