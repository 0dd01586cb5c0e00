package supervise

import (
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/launchenv"
	"github.com/huddle/huddle/internal/testkit/testexec"
)

// With the argument "peer_failed", this binary notes a peer's failure for the rank that runs it.
func TestMain(m *testing.M) {
	if os.Args[len(os.Args)-1] == "peer_failed" {
		launchenv.NoteError(0, fault.Lost(1))
		return
	}
	m.Run()
}

// With the argument "dying", it looks like a large process that has been killed, and with
// "exiting" one that has called exit: its first thread has exited, and the rest follows only
// when the launcher has stopped waiting.
func init() {
	how := os.Args[len(os.Args)-1]
	if how != "dying" && how != "exiting" {
		return
	}
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, unix.SIGTERM)
	go func() {
		if <-asked; how == "exiting" {
			os.Exit(7)
		}
		_ = unix.Kill(os.Getpid(), unix.SIGKILL)
	}()
	_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
}

// prelude lets a rank's script wait for a peer's exit, or for text to be shown.
const prelude = `r=$HUDDLE_RANK
mark() { echo $$ >$1.tmp; mv $1.tmp $1; }
await_exit() { until [ -e $1 ]; do sleep 0.02; done; while kill -0 $(cat $1) 2>/dev/null; do sleep 0.02; done; }
peer_failed() { $SELF peer_failed; }
await_text() { until grep -q "$1" output; do sleep 0.02; done; }
`

// settling replaces the two waits, so that a test need not race against them.
func settling(t *testing.T, short, long time.Duration) {
	oldShort, oldLong := settle, longSettle
	t.Cleanup(func() { settle, longSettle = oldShort, oldLong })
	settle, longSettle = short, long
}

// wantFailure runs script as a job.
func wantFailure(t *testing.T, size, least int, script string, status int, text string) {
	t.Helper()
	t.Chdir(t.TempDir())
	out, err := os.Create("output")
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	f := Run(t.Context(), Job{
		Command:   func() *exec.Cmd { return exec.Command("sh", "-c", prelude+script) },
		Inherited: append(os.Environ(), "GORACE=atexit_sleep_ms=0", "SELF="+strings.Join(testexec.Argv(), " ")),
		Options:   Options{Size: size, Min: least, Grace: time.Minute, TimeLimit: time.Minute, Stdout: out, Stderr: out},
	})
	if f == nil || f.Status != status || f.Err.Error() != text {
		t.Errorf("got %+v, want status %d and %q", f, status, text)
	}
}

func TestStatusOneYieldsToALaterStatus(t *testing.T) {
	settling(t, time.Hour, time.Hour)
	wantFailure(t, 2, 2, `[ $r = 0 ] && { mark a; exit 1; }; await_exit a; exit 7`, 7, "rank 1 exited with status 7")
}

func TestVictimYieldsWhateverItsStatus(t *testing.T) {
	settling(t, 0, time.Hour)
	wantFailure(t, 2, 2, `[ $r = 0 ] && { peer_failed; mark a; exit 2; }; await_exit a; exit 1`, 1, "rank 1 exited with status 1")
}

func TestVictimIsBlamedIfNobodyElseFails(t *testing.T) {
	settling(t, 0, 50*time.Millisecond)
	wantFailure(t, 2, 2, `[ $r = 0 ] && { peer_failed; exit 2; }; exec sleep 90`, 2, "rank 0 exited with status 2")
}

func TestAnOldFailureOfAPeerIsNoExcuse(t *testing.T) {
	settling(t, time.Hour, time.Hour)
	const script = `[ $r = 0 ] && { await_text recovered; peer_failed; mark a; exit 1; }
peer_failed; echo recovered; await_exit a; exit 1`
	wantFailure(t, 2, 2, script, 1, "rank 1 exited with status 1")
}

func TestWhatARankPrintsDecidesNothing(t *testing.T) {
	settling(t, time.Hour, time.Hour)
	const script = `[ $r = 1 ] && { echo "db: peer lost" >&2; await_text db:; mark a; exit 7; }; await_exit a; exit 1`
	wantFailure(t, 2, 2, script, 7, "rank 1 exited with status 7")
}

func TestRankThatIsSlowToDieIsBlamed(t *testing.T) {
	settling(t, 0, 0)
	if testexec.Emulator() != "" {
		t.Skip("an emulator has threads of its own")
	}
	const script = `[ $r = 1 ] && { mark a; exec $SELF $how; }
until [ -e a ] && grep -q ') Z' /proc/$(cat a)/stat; do sleep 0.02; done; exit 1`
	wantFailure(t, 2, 2, "how=dying; "+script, 137, "rank 1 was killed by SIGKILL")
	wantFailure(t, 2, 2, "how=exiting; "+script, 7, "rank 1 exited with status 7")
}

func TestRankThatKillsItselfWhenAskedToStopIsNotBlamed(t *testing.T) {
	settling(t, 0, 0)
	const script = `[ $r = 0 ] && { await_text ready; exit 1; }; trap 'kill -KILL 0' TERM; echo ready; sleep 90 & wait`
	wantFailure(t, 2, 2, script, 1, "rank 0 exited with status 1")
}

func TestVictimThatCrashesYields(t *testing.T) {
	settling(t, 0, time.Hour)
	const script = `[ $r = 0 ] && { peer_failed; mark a; kill -KILL $$; }; await_exit a; exit 7`
	wantFailure(t, 2, 2, script, 7, "rank 1 exited with status 7")
}

func TestRanksThatCannotBeToldApartAreAllNamed(t *testing.T) {
	settling(t, time.Hour, time.Hour)
	wantFailure(t, 3, 3, `[ $r = 2 ] && { mark a; exit 1; }; await_exit a; sleep 0.1; exit 1`, 1, "rank 2 exited with status 1, as did ranks 0 and 1")
}

func TestPeersGetTimeToFail(t *testing.T) {
	start := time.Now()
	wantFailure(t, 2, 2, `[ $r = 0 ] && exit 1; exec sleep 90`, 1, "rank 0 exited with status 1")
	if waited := time.Since(start); waited < 500*time.Millisecond {
		t.Errorf("the peer was stopped after %v", waited)
	}
}

func TestCulpritIsAwaitedAfterAToleratedLoss(t *testing.T) {
	settling(t, 10*time.Millisecond, time.Hour)
	const script = `case $r in
0) exit 9;;
1) await_exit victim; sleep 0.3; exit 7;;
2) await_text "carrying on"; peer_failed; mark victim; exit 1;;
esac`
	wantFailure(t, 3, 2, script, 9, "rank 0 exited with status 9; then rank 1 exited with status 7, leaving fewer than 2")
}
