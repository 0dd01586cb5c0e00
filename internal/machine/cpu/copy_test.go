package cpu

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

func forEveryMethod(t *testing.T, f func(t *testing.T, m Method)) {
	for m := range Method(len(methodNames)) {
		t.Run(m.String(), func(t *testing.T) { f(t, m) })
	}
}

func TestTheVariableNarrowsTheMethods(t *testing.T) {
	for _, m := range methods() {
		t.Setenv("HUDDLE_COPY", " "+strings.ToUpper(m.String()))
		if got := ReadMethods(); !slices.Equal(got, []Method{m}) || Stream.orOnly() != m {
			t.Errorf("asked for %v, and got %v", m, got)
		}
	}
	t.Setenv("HUDDLE_COPY", "teleport")
	if got := ReadMethods(); !slices.Equal(got, methods()) {
		t.Errorf("an unknown name leaves %v", got)
	}
}

func TestCopiesMatchTheBuiltIn(t *testing.T) {
	const room = 70 << 10
	src := make([]byte, room)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	original := slices.Clone(src)
	forEveryMethod(t, func(t *testing.T, m Method) {
		for name, f := range map[string]func(dst, src []byte){"Publish": m.Publish, "Fetch": m.Fetch, "FetchAndWriteBack": FetchAndWriteBack} {
			for _, n := range []int{0, 1, 63, 2047, 2048, 2049, 16383, 16384, 16385, 65599} {
				for _, c := range []struct{ to, from, moreDst, moreSrc int }{{64, 0, 0, 0}, {1, 7, 9, 0}, {80, 64, 0, 9}} {
					got, want := make([]byte, room), make([]byte, room)
					f(got[c.to:][:n+c.moreDst], src[c.from:][:n+c.moreSrc])
					if copy(want[c.to:], src[c.from:][:n]); !bytes.Equal(got, want) || !bytes.Equal(src, original) {
						t.Errorf("%s of %d bytes is wrong with %+v", name, n, c)
					}
				}
			}
		}
	})
}

func TestAnAtomicStorePublishesACopy(t *testing.T) {
	const rounds, n = 300, 32 << 10
	forEveryMethod(t, func(t *testing.T, m Method) {
		var turn atomic.Int32
		await := func(want int) {
			for int(turn.Load()) != want {
				runtime.Gosched()
			}
		}
		shared, got := make([]byte, n), make([]byte, n)
		go func() {
			for i := range rounds {
				src := bytes.Repeat([]byte{byte(i)}, n)
				await(2 * i)
				m.Publish(shared, src)
				turn.Add(1)
			}
		}()
		for i := range rounds {
			await(2*i + 1)
			m.Fetch(got, shared)
			turn.Add(1)
			if stale := n - bytes.Count(got, []byte{byte(i)}); stale > 0 {
				t.Errorf("round %d: %d bytes are stale", i, stale)
			}
		}
	})
}
