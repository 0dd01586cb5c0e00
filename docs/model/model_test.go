// Package model_test checks the Promela models in this folder with spin.
package model_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// A model is a file and the macros that size it.
type model struct{ file, macros string }

var (
	steps2           = model{"steps.pml", "N=2 CALLS=3"}
	steps3           = model{"steps.pml", "N=3 CALLS=2"}
	choice2          = model{"choice.pml", "N=2 CALLS=5"}
	choice3          = model{"choice.pml", "N=3 CALLS=2"}
	bell2            = model{"bell.pml", "N=2 STEPS=4"}
	bell3            = model{"bell.pml", "N=3 STEPS=2"}
	directProcesses2 = model{"direct.pml", "N=2 FAULTS=2"}
	directProcesses3 = model{"direct.pml", "N=3 FAULTS=1"}
	directGoroutines = model{"direct.pml", "N=3 FAULTS=1 GOROUTINES=1"}
	crew             = model{"crew.pml", "N=3"}
	trays            = model{"trays.pml", "N=2"}
	shrink2          = model{"shrink.pml", "N=2 FAULTS=4"}
	shrink3          = model{"shrink.pml", "N=3 FAULTS=2"}
	shrinkChild2     = model{"shrink.pml", "N=2 FAULTS=3 CHILD=1"}
	shrinkChild3     = model{"shrink.pml", "N=3 FAULTS=1 CHILD=1"}
	form2            = model{"form.pml", "N=2 FAULTS=3"}
	form3            = model{"form.pml", "N=3 FAULTS=2"}
)

func TestModels(t *testing.T) {
	needSpin(t)
	for _, m := range []model{shrink3, steps3, steps2, choice2, choice3, bell2, bell3, directProcesses2, directProcesses3, directGoroutines, crew, trays, shrink2, shrinkChild2, shrinkChild3, form2, form3} {
		t.Run(m.file+" "+m.macros, func(t *testing.T) {
			t.Parallel()
			report := m.search(t, read(t, m.file), strings.HasPrefix(m.macros, "N=3"))
			if !strings.Contains(report, "errors: 0\n") || cutShort.MatchString(report) {
				t.Fatalf("not verified:\n%s", report)
			}
			t.Log(statesStored.FindString(report))
		})
	}
}

var (
	cutShort     = regexp.MustCompile(`(?i)search not completed|depth too small|out of memory|MEMLIM`)
	statesStored = regexp.MustCompile(`\S+ states, stored`)
	firstError   = regexp.MustCompile(`pan:1: .*`)
)

// A mutation takes one step out of the protocol. The error that spin then finds
// must match finds.
type mutation struct {
	name     string
	model    model
	old, new string
	finds    string
}

const (
	deadlock  = "invalid end state"
	lateWrite = `assertion.*kept`
	badSlot   = `assertion.*slots`
	badBoard  = `assertion.*boards`
	badChunk  = `assertion.*datum`
	badLane   = `assertion.*lanes`
)

var mutations = []mutation{
	{"one slot", steps2, "#define SLOTS  2", "#define SLOTS  1", badSlot},
	{"one board", steps3, "#define BOARDS 2", "#define BOARDS 1", badBoard},
	{"stamps compared for equality", steps2, "((STAMP(r) + 256 - awaited) % 256 < 128)", "(STAMP(r) == awaited)", deadlock},
	{"stamps compared by size", steps2, "((STAMP(r) + 256 - awaited) % 256 < 128)", "(STAMP(r) >= awaited)", deadlock + "|assertion"},
	{"no wait in the opening step", steps2, "EVERY(STAMPED)", "phase == Opening || EVERY(STAMPED)", badSlot},
	{"no wait for the descriptions", steps2, "EVERY(STAMPED)", "phase == Describing || EVERY(STAMPED)", badSlot},
	{"no wait in a stream", steps2, "EVERY(STAMPED)", "phase == Turning || EVERY(STAMPED)", badLane},
	{"a wait one turn too early", steps2, "WHEN(t > LAG, awaited", "WHEN(t > LAG + 1, awaited", badLane},
	{"both ends start with one lane", steps2, "bit side;", "bit side = _pid;", badLane + "|" + badBoard},
	{"no swap in one piece", steps2, "side = 1 - side; /* in one piece */", "", badLane},
	{"no swap in a stream", steps2, "WHEN(t % LAG == 0, side = 1 - side);", "", badLane},
	{"a swap in every turn", steps2, "t % LAG == 0, side", "true, side", badLane},
	{"no swap in a relay", steps2, "side = 1 - side; /* in a relay */", "", badBoard},
	{"no empty turns", steps2, "(PADDED + REPLIES)", "(chunks[call] + REPLIES)", badLane},
	{"no turn for the last replies", steps2, "WHEN(t < POSTS, post());", "WHEN(t < PADDED, post());", deadlock},
	{"no restaging after mixed offers", steps2, "WHEN(GIVES(me), STAGE(0));", "", badLane},
	{"no step after restaging", steps2, "postAndAwait(Turning)", "phase = Turning", badLane},
	{"a chunk staged over the replies", steps2, "(REPLIES && !ON_BOARDS -> (side", "(false -> (side", badLane},
	{"the boards go back with the lanes", steps3, "; skew = 1 - skew", "", badBoard},
	{"a write-back of the whole lane", steps2, "WRITE_BACK(POSITION(t - LAG))", "WRITE_BACK(WHOLE)", badLane},
	{"no closing step after references", steps2, "postAndAwait(Closing)", "phase = Idle", badBoard},
	{"new pages after the first post", steps2, "localize(); open()", "open(); localize()", badLane + "|" + badBoard},
	{"new pages for the peer's lane", steps2, "2 * (me * N + r), WHOLE, 0", "2 * (r * N + me), WHOLE, 0", badLane},

	{"a contest advances on mixed offers", choice2, "skip /* nothing is learnt */", "TELL(mine, 1)", `assertion.*recipe`},
	{"a rank goes by its own time", choice2, "TELL(owed, slow)", "TELL(owed, times % 2)", `assertion.*recipe`},
	{"times only in some offers", choice2, "times; /* in every offer */", "(mine == NOTHING -> 0 : times);", `assertion.*times`},

	{"no look after arming", bell2, ":: ARRIVED || broken || closed -> w = 0", ":: false", deadlock},
	{"a ring restores the word", bell3, "word = w + 1", "word = w - 1", deadlock},
	{"the last post does not ring", bell2, "ARRIVED -> ring()", "ARRIVED", deadlock},
	{"a post overlooks a rank that is ahead", bell2, "if :: ARRIVED -> ring()", "if :: posted[0] == posted[1] -> ring()", `assertion.*asleep`},
	{"an abort does not ring", bell2, "ring() /* publish */", "skip", deadlock},
	{"a close does not ring", bell2, "ring() /* Close */", "skip", deadlock},

	{"no check after the last read", directProcesses2, "check(); /* after the last read */", "", `assertion.*spoilt`},
	{"no closing step", directProcesses2, "posted[me]++; await(); /* the closing step */", "", `assertion.*written`},
	{"no look at the stamps after trouble", directProcesses2, ":: ARRIVED /* trouble first, the stamps last */", ":: false", `assertion.*faulted`},
	{"no probe for deaths", directProcesses2, "(closed[r] || gone[r])", "closed[r]", deadlock},
	{"no reclaim", directGoroutines, "!busy[0]; !busy[1]; !busy[N - 1]", "skip", `assertion.*returned`},
	{"no check once busy", directGoroutines, "check(); stride(); /* the first */", "stride();", `assertion.*returned`},

	{"a part claimed by a store", crew, "atomic { ready[i] -> ready[i] = false }", "ready[i] -> ready[i] = false", "assertion|" + deadlock},
	{"the caller leaves parts to their helpers", crew, "work(0);", "doPart(0);", deadlock},
	{"no wait for the helpers", crew, "left == 0; /* also after a fault of its own */", "left == 0 || panicked;", "assertion"},
	{"a part counted before its fault is kept", crew, "if :: fault -> panicked = true; fault = false :: else fi;\n\tleft-- /* last */", "left--; if :: fault -> panicked = true; fault = false :: else fi", `assertion.*panicked`},

	{"a tray claimed by a store", trays, "atomic { !taken[i] -> taken[i] = true }", "!taken[i] -> taken[i] = true", badChunk},
	{"a tray freed before it is read", trays, "-> datum = tray[t]", "-> taken[t] = false; datum = tray[t]", badChunk},
	{"a tray freed as it goes back", trays, "fill() /* It goes back full. */", "fill(); taken[t] = false", badChunk},
	{"a tray never freed", trays, "t != RING -> taken[t] = false", "t != RING", deadlock},
	{"a wait for a tray without listening", trays, "taken[1] && STREAMING && LISTENING", "taken[1] && STREAMING", deadlock},

	{"a store for the swap", shrink3, ":: successor == 0 -> successor =", ":: true -> successor =", `assertion.*agreed==next`},
	{"arrival while busy", shrink2, "!(IN_CALL(me) && BUSY)", "!(me != WRITER && BUSY)", lateWrite},
	{"no wait for a busy peer in a child", shrinkChild2, "!(IN_CALL(me) && BUSY)", "!(me == WRITER && BUSY)", lateWrite},
	{"news taken for proof", shrink2, "(busy && !ended)", "(busy && !gone[WRITER])", lateWrite},
	{"no look at Close after moving", shrink2, "next != 0 && !closing[me] ->", "next != 0 ->", `assertion.*(vacated|kept)`},
	{"a closed rank keeps the new group", shrink2, "vacated[me] = true /* Shrink closes the new group */", "skip", deadlock},
	{"nobody takes over from the lowest rank", shrink2, "(r) < me && !GONE(r)", "(r) < me", deadlock},
	{"a closed rank does not decline", shrink2, "move(); vacated[me] = true /* declineSuccessor */", "skip", deadlock},
	{"nobody declines for a closed rank", shrink2, "vacated[peer] = true", "skip", deadlock},

	{"a store for the answer", form2, ":: ASKED(r) -> request[r] = block", ":: true -> request[r] = block", "assertion|" + deadlock},
	{"a store for the withdrawal", form2, "if :: ASKED(me) -> request[me] = REFUSED :: else fi", "request[me] = REFUSED", deadlock},
	{"no break for a member that withdrew", form2, "withdrawn != 0 -> broken[block] = true", "withdrawn != 0", deadlock},
	{"no wait for the others to open", form3, ":: opened[block] == ALL\n", ":: true -> opened[block] = ALL\n", `assertion.*faults`},
	{"no look at the arrivals after trouble", form2, "ALL /* trouble first, the arrivals last */", "ALL && !TROUBLE", `assertion.*faults`},
	{"no look for deaths before the answer", form2, ":: SOME(GONE) -> withdraw()", "", deadlock},
}

func TestMutations(t *testing.T) {
	needSpin(t)
	for _, c := range mutations {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			report := c.model.search(t, strings.Replace(read(t, c.model.file), c.old, c.new, 1), false)
			found := firstError.FindString(report)
			if !regexp.MustCompile(c.finds).MatchString(found) {
				t.Fatalf("spin did not find %q:\n%s", c.finds, report)
			}
			t.Logf("%.100s", found)
		})
	}
}

// This one needs no tools, so an edit that strands a mutation is noticed at once.
func TestMutationsApply(t *testing.T) {
	for _, c := range mutations {
		if n := strings.Count(read(t, c.model.file), c.old); n != 1 {
			t.Errorf("%s: %s has %q %d times, want once", c.name, c.model.file, c.old, n)
		}
	}
}

func needSpin(t *testing.T) {
	t.Helper()
	required := os.Getenv("HUDDLE_TEST_SPIN") == "1"
	for _, tool := range []string{"spin", "gcc"} { // spin itself calls gcc, to preprocess
		if _, err := exec.LookPath(tool); err != nil && required {
			t.Fatalf("HUDDLE_TEST_SPIN=1 needs spin and gcc: %v", err)
		} else if err != nil {
			t.Skipf("checking the models needs spin and gcc: %v", err)
		}
	}
	if !required {
		t.Skip("checking the models is slow; set HUDDLE_TEST_SPIN=1 to do it")
	}
	t.Parallel()
}

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// search visits every state of source, up to the first failed assertion or
// deadlock, and returns the verifier's report. Optimising the verifier pays only in a long search.
func (m model) search(t *testing.T, source string, optimise bool) string {
	t.Helper()
	dir := t.TempDir()
	for file, text := range map[string]string{m.file: source, "ranks.pml": read(t, "ranks.pml")} {
		if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	compile := "gcc -w -DSAFETY -DNOFAIR -DMEMLIM=1024 -o pan pan.c"
	if optimise {
		compile += " -O1"
	}
	var output []byte
	for _, line := range []string{
		"spin -D" + strings.ReplaceAll(m.macros, " ", " -D") + " -a " + m.file,
		compile,
		"./pan -n -w22",
	} {
		argv := strings.Fields(line)
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Dir = dir
		var err error
		if output, err = cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", line, err, output)
		}
	}
	return string(output)
}
