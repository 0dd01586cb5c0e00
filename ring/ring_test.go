package ring

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"
)

// ends returns a ring whose counters start at start.
func ends(t *testing.T, capacity int, start uint64) (*Writer, *Reader) {
	mem := make([]byte, Size(capacity))
	binary.NativeEndian.PutUint64(mem, start)
	binary.NativeEndian.PutUint64(mem[counterSpacing:], start)
	w, err := NewWriter(mem)
	if err != nil {
		t.Fatal(err)
	}
	r, err := NewReader(mem)
	if err != nil {
		t.Fatal(err)
	}
	return w, r
}

func randomChunk(rng *rand.Rand, most int) []byte {
	b := make([]byte, rng.IntN(most+1))
	for i := range b {
		b[i] = byte(rng.Uint32())
	}
	return b
}

func TestMatchesASliceQueue(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, capacity := range []int{128, 256, 2048} {
		for _, start := range []uint64{0, 1<<32 - 4096, math.MaxUint64 - 4095} {
			w, r := ends(t, capacity, start)
			var model [][]byte
			for range 3000 {
				if rng.IntN(2) == 0 {
					chunk := randomChunk(rng, w.MaxChunk())
					room, err := w.Reserve(len(chunk))
					if err != nil || room == nil && len(model) == 0 {
						t.Fatalf("no room for %d bytes with %d chunks queued: %v", len(chunk), len(model), err)
					}
					if copy(room, chunk); room != nil && rng.IntN(8) > 0 { // Some are never committed.
						w.Commit()
						model = append(model, chunk)
					}
					continue
				}
				got, err := r.Peek()
				if err != nil || (got == nil) != (len(model) == 0) || got != nil && !bytes.Equal(got, model[0]) {
					t.Fatalf("got %x, %v with %x queued", got, err, model)
				}
				if r.Release(); got != nil {
					model = model[1:]
				}
			}
		}
	}
}

func TestConcurrentEnds(t *testing.T) {
	const chunks = 3000
	w, r := ends(t, 4096, 0)
	go func() {
		rng := rand.New(rand.NewPCG(3, 4))
		for range chunks {
			chunk := randomChunk(rng, 200)
			room, _ := w.Reserve(len(chunk))
			for ; room == nil; room, _ = w.Reserve(len(chunk)) {
				runtime.Gosched()
			}
			copy(room, chunk)
			w.Commit()
		}
	}()
	rng := rand.New(rand.NewPCG(3, 4))
	for i := range chunks {
		got, err := r.Peek()
		for ; got == nil && err == nil; got, err = r.Peek() {
			runtime.Gosched()
		}
		if want := randomChunk(rng, 200); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("chunk %d: got %x, %v, want %x", i, got, err, want)
		}
		r.Release()
	}
}

func TestRefusesBadArguments(t *testing.T) {
	for _, mem := range [][]byte{nil, make([]byte, Size(64)), make([]byte, Size(1000)), make([]byte, Size(256)+1)[1:]} {
		if _, err := NewWriter(mem); err == nil {
			t.Errorf("made a ring in %d bytes", len(mem))
		}
	}
	w, _ := ends(t, 256, 0)
	for _, n := range []int{-1, w.MaxChunk() + 1} {
		if _, err := w.Reserve(n); err == nil {
			t.Errorf("no error for a chunk of %d", n)
		}
	}
}

func TestAFailedReserveLeavesNothingToCommit(t *testing.T) {
	w, r := ends(t, 256, 0)
	if room, err := w.Reserve(8); room == nil {
		t.Fatal("no room: ", err)
	}
	if _, err := w.Reserve(w.MaxChunk() + 1); err == nil {
		t.Fatal("no error for too long a chunk")
	}
	w.Commit()
	if chunk, err := r.Peek(); chunk != nil || err != nil {
		t.Errorf("the reader got %x, %v", chunk, err)
	}
}

func FuzzDamagedMemory(f *testing.F) {
	f.Add(uint64(64), uint64(0), []byte{200})
	f.Add(uint64(128), uint64(64), bytes.Repeat([]byte{255}, 256))
	f.Add(uint64(1<<40), uint64(0), []byte{})
	f.Fuzz(func(t *testing.T, written, read uint64, records []byte) {
		const capacity = 256
		w, r := ends(t, capacity, 0)
		w.e.written.Store(written)
		w.e.read.Store(read)
		copy(w.e.records, records)
		total := 0
		for range 8 {
			chunk, _ := r.Peek()
			total += len(chunk)
			r.Release()
		}
		if uint64(total) > written {
			t.Fatalf("read %d bytes of the %d written", total, written)
		}
		w.e.read.Store(read)
		for range 8 {
			if room, _ := w.Reserve(100); room != nil && len(room) != 100 {
				t.Fatalf("reserved %d bytes", len(room))
			}
			w.Commit()
		}
	})
}
