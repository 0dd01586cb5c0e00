package mail_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/race"
	"github.com/huddle/huddle/internal/testkit/testexec"
)

const anySource, anyTag = collective.AnySource, collective.AnyTag

// A backlog makes calls on a sender and a receiver, which may be one rank, and leaves them
// pending. It keeps the first error.
type backlog struct {
	ctx              context.Context
	sender, receiver *collective.Comm
	gone             int // a rank that has closed
	src, dst         []byte
	works            []*collective.Work
	err              error
}

func (b *backlog) note(err error) { b.err = cmp.Or(b.err, err) }

func (b *backlog) expect(err, want error) {
	if !errors.Is(err, want) {
		b.note(errors.Join(fmt.Errorf("a call has not failed with %w", want), err))
	}
}

func (b *backlog) send(tag int) {
	b.works = append(b.works, collective.StartSend(b.ctx, b.sender, b.src, b.receiver.Rank(), tag))
}

func (b *backlog) recvFrom(source, tag int) {
	b.works = append(b.works, collective.StartRecv(b.ctx, b.receiver, b.dst, source, tag, nil))
}

func (b *backlog) recv(tag int) { b.recvFrom(b.sender.Rank(), tag) }

// useUpCredit makes even the shortest of later messages wait for its receive.
func (b *backlog) useUpCredit() {
	plan := tune.ForMail(b.sender.Size())
	const unused, overhead = 1 << 30, 128
	for range plan.Credit / plan.Eager {
		b.note(collective.Send(b.ctx, b.sender, make([]byte, plan.Eager-overhead), b.receiver.Rank(), unused))
		_, _, err := collective.TryProbe[byte](b.receiver, b.sender.Rank(), 0)
		b.note(err)
	}
}

// makeLong does the same, but leaves no other message for a wildcard to match.
func (b *backlog) makeLong() {
	n := tune.ForMail(b.sender.Size()).Eager + 1
	b.src, b.dst = make([]byte, n), make([]byte, n)
}

// cancelBackwards starts n calls, and then cancels them one by one from the last.
func (b *backlog) cancelBackwards(n int, start func()) {
	whole, cancels := *b, make([]func(), n)
	for i := range cancels {
		b.ctx, cancels[i] = context.WithCancel(whole.ctx)
		start()
	}
	for i, cancel := range slices.Backward(cancels) {
		cancel()
		b.expect(b.works[len(whole.works)+i].Wait(), context.Canceled)
		_, _, err := collective.TryProbe[byte](b.receiver, b.sender.Rank(), 1<<29) // It reads the link.
		b.note(err)
	}
	b.ctx, b.works = whole.ctx, whole.works
}

func each(n int, f func(i int)) {
	for i := range n {
		f(i)
	}
}

// Each mix has about n calls pending at once.
var mixes = map[string]func(b *backlog, n int){
	"two_to_a_tag": func(b *backlog, n int) {
		b.useUpCredit()
		each(n, func(i int) { b.send(i / 2) })
		each(n, func(i int) { b.recv(i / 2) })
	},
	"two_to_a_tag_receives_first": func(b *backlog, n int) {
		b.useUpCredit()
		each(n, func(i int) { b.recv(i % (n / 2)) })
		each(n, func(i int) { b.send(i / 2) })
	},
	"two_to_a_tag_any_source": func(b *backlog, n int) {
		b.useUpCredit()
		each(n, func(i int) { b.send(i / 2) })
		each(n, func(i int) { b.recvFrom(anySource, i%(n/2)) })
	},
	"reverse_order": func(b *backlog, n int) {
		b.useUpCredit()
		each(n, b.send)
		each(n, func(i int) {
			_, err := collective.Recv(b.ctx, b.receiver, b.dst, b.sender.Rank(), n-1-i)
			b.note(err)
		})
	},
	"named_behind_wildcards": func(b *backlog, n int) {
		b.makeLong()
		each(n/2, func(i int) { b.recvFrom([]int{anySource, b.sender.Rank()}[i%2], anyTag) })
		each(n/2, func(i int) { b.recv(n - 1 - i) })
		b.recvFrom(anySource, anyTag)
		each(n+1, b.send)
	},
	"cancelled_sends": func(b *backlog, n int) {
		b.useUpCredit()
		each(n, func(i int) { b.recv(1 + i) })
		b.cancelBackwards(n, func() { b.send(0) })
		each(n, func(i int) { b.send(1 + i) })
	},
	"cancelled_receives": func(b *backlog, n int) {
		each(n, func(i int) { b.recv(1 + i) })
		b.cancelBackwards(n, func() { b.recvFrom(anySource, anyTag) })
		each(n, func(i int) { b.send(1 + i) })
	},
	"probes": func(b *backlog, n int) {
		b.useUpCredit()
		each(n, b.send)
		each(n, func(i int) { b.recv(n + i) })
		each(n, func(i int) {
			_, err := collective.Probe[byte](b.ctx, b.receiver, anySource, n-1-i)
			_, _, tryErr := collective.TryProbe[byte](b.receiver, anySource, anyTag)
			b.note(cmp.Or(err, tryErr))
		})
		each(n, func(i int) { b.recv(i); b.send(n + i) })
	},
	"lost_peer": func(b *backlog, n int) {
		each(n, b.recv)
		each(n, func(i int) {
			_, err := collective.Recv(b.ctx, b.receiver, b.dst, b.gone, i)
			b.expect(err, collective.ErrPeerLost)
		})
		each(n, b.send)
	},
	"wait_any": func(b *backlog, n int) {
		each(n, b.recv)
		each(n-1, func(i int) {
			b.send(i)
			_, err := collective.WaitAny(b.works[n-1], b.works[i])
			b.note(err)
		})
		b.send(n - 1)
	},
}

// runMix runs a mix to its end, between rank 0 and a receiver that is rank 0 or 1.
func runMix(ctx context.Context, name string, n, receiver int) error {
	comms, err := collective.Local(3)
	if err != nil {
		return err
	}
	b := &backlog{ctx: ctx, sender: comms[0], receiver: comms[receiver], gone: 2, src: make([]byte, 8), dst: make([]byte, 8)}
	b.note(comms[b.gone].Close())
	mixes[name](b, n)
	return errors.Join(b.err, collective.WaitAll(b.works...), comms[0].Close(), comms[1].Close())
}

var (
	mixFlag   = flag.String("mix", "", "run only this mix, for the test that counts its statements")
	callsFlag = flag.Int("calls", 0, "how many calls the mix leaves pending")
)

// The measure of work is how many of the library's statements have run, which a build for
// coverage counts. One rank on one thread sends to itself, so none are spent waiting for a peer.
func TestWorkDoesNotGrowWithWhatIsPending(t *testing.T) {
	if *mixFlag != "" {
		if err := runMix(t.Context(), *mixFlag, *callsFlag, 0); err != nil {
			t.Fatal(err)
		}
		return
	}
	if race.Enabled || testexec.Emulator() != "" {
		t.Skip("this test makes a build of its own, so a native run without the race detector covers it")
	}
	testexec.NeedLong(t)
	const module = "github.com/huddle/huddle/"
	counter := filepath.Join(t.TempDir(), "counter")
	run(t, "go", "test", "-c", "-o", counter, "-vet=off", "-ldflags=-w", "-covermode=atomic", "-coverpkg=.,"+module+"collective,"+module+"internal/engine,"+module+"internal/queue")
	const few, many = 200, 3200
	for name := range mixes {
		t.Run(name, func(t *testing.T) {
			each, eachOfMany := statements(t, counter, name, few)/few, statements(t, counter, name, many)/many
			if t.Logf("%d statements a call among %d, and %d among %d", each, few, eachOfMany, many); eachOfMany > 2*each {
				t.Fail()
			}
		})
	}
}

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
}

// statements returns how many run in a mix.
func statements(t *testing.T, counter, mix string, n int) (total int) {
	profile := filepath.Join(t.TempDir(), "profile")
	run(t, counter, "-test.run=TestWorkDoesNotGrow", "-test.cpu=1", "-test.timeout=2m", "-test.coverprofile="+profile, "-mix="+mix, "-calls="+strconv.Itoa(n))
	text, err := os.ReadFile(profile)
	if err != nil {
		t.Fatal(err)
	}
	_, blocks, _ := strings.Cut(string(text), "\n")
	for line := range strings.Lines(blocks) {
		var place string
		var length, times int
		if _, err := fmt.Sscan(line, &place, &length, &times); err != nil {
			t.Fatal(err)
		}
		total += length * times
	}
	return total
}

// BenchmarkPending reports the time for each pending call, between two goroutine ranks.
func BenchmarkPending(b *testing.B) {
	for _, name := range slices.Sorted(maps.Keys(mixes)) {
		for _, n := range []int{10_000, 100_000} {
			b.Run(fmt.Sprintf("mix=%s/pending=%d", name, n), func(b *testing.B) {
				for b.Loop() {
					if err := runMix(b.Context(), name, n, 1); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/op")
			})
		}
	}
}
