package main

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/huddle/huddle/internal/run/bench"
)

func TestBenchFlags(t *testing.T) {
	for args, want := range map[string]string{
		"-call All_Gather,scan -n 4 -b 1k -e 7KiB -f 4 -d half -o avg": "4 [{allgather float16 sum 1024} {allgather float16 sum 4096} {scan float16 mean 1024} {scan float16 mean 4096}]",
		"-g 1 -sizes 1,4":                      "2 [{allreduce float32 sum 4}]",
		"-g 8 -b 8 -f 4611686018427387903":     "8 [{allreduce float32 sum 8}]",
		"-n 3 -g 2 -call send -o all -sizes 8": "6 [{send float32 sum 8}]",
		"-o all -sizes 8":                      "2 [{allreduce float32 sum 8} {allreduce float32 product 8} {allreduce float32 max 8} {allreduce float32 min 8} {allreduce float32 mean 8}]",
		"-d all -o avg -sizes 8":               "2 [{allreduce float16 mean 8} {allreduce bfloat16 mean 8} {allreduce float32 mean 8} {allreduce float64 mean 8}]",
	} {
		if spec, _, err := parseBench(strings.Fields(args)); err != nil || fmt.Sprint(spec.Ranks, spec.Cases) != want {
			t.Errorf("%s: got %v %v, %v", args, spec.Ranks, spec.Cases, err)
		}
	}
	if spec, _, err := parseBench(strings.Fields("-call All -sizes 8")); err != nil || len(spec.Cases) != len(bench.Calls()) {
		t.Errorf("-call All gave %v, %v", spec.Cases, err)
	}
	for args, says := range map[string]string{
		"allgather":              "-call allgather",
		"-call dance":            "choose from allreduce",
		"-call send -n 3":        "even number",
		"-sizes 8 -b 8":          "either",
		"-sizes 0":               "0 bytes",
		"-b 2k -e 1k":            "before it begins",
		"-f 1":                   "at least 2",
		"-d text":                "bfloat16",
		"-o xor":                 "integer type",
		"-n 0":                   "1 to 512",
		"-g 0":                   "1 to 512",
		"-samples 0":             "positive",
		"-samples 9999999":       "at most",
		"-buffers big":           "ordinary or alloc",
		"-kind goroutines -bind": "only process ranks",
	} {
		if _, _, err := parseBench(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %q", args, err, says)
		}
	}
}

func TestBenchHelpNamesEveryCall(t *testing.T) {
	for _, name := range bench.Calls() {
		if !slices.Contains(strings.Fields(benchHelp), name) {
			t.Errorf("the help lacks %s", name)
		}
	}
}

func TestBenchHelpNamesEveryJSONField(t *testing.T) {
	_, section, _ := strings.Cut(benchHelp, "Fields of -json")
	for field := range reflect.TypeFor[bench.Row]().Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); !slices.Contains(strings.Fields(section), name) {
			t.Errorf("the help lacks %s", name)
		}
	}
}

func TestBenchShowsTheRecipe(t *testing.T) {
	cmd := huddle(t, strings.Fields("bench -sizes 1M -samples 1 -iters 1")...)
	cmd.Env = append(cmd.Env, "HUDDLE_RECIPE=memmove,weave")
	begin(t, cmd)().expect(t, 0, "recipe", "memmove,weave")
}

func TestBenchOutput(t *testing.T) {
	args := strings.Fields("bench -sizes 8 -samples 3 -iters 2")
	table, lines := begin(t, huddle(t, args...)), begin(t, huddle(t, append(args, "-json")...))
	table().expect(t, 0, "busbw", "#wrong", "inline")
	var row bench.Row
	out := lines()
	if err := json.Unmarshal([]byte(out.stdout), &row); err != nil || row.Bytes != 8 || row.Iterations != 2 || len(row.Samples) != 3 ||
		row.Bound != (row.Kind == bench.Processes && bench.Fits(2)) {
		t.Errorf("got %+v, %v from %+v", row, err, out)
	}
}
