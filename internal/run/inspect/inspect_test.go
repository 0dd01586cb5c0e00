package inspect

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/shm"
)

const testSize = 3

// An image is the file of an idle job, for a test to change.
type image struct {
	mem    []byte
	header *layout.Job
	layout.Block
}

func newImage() *image {
	const rootOff = shm.First + (layout.JobSize+4095)&^4095
	shape := tune.For(new(layout.Job), testSize, false).Shape // inspect reads no staging memory
	mem := buffer.Aligned(rootOff + shape.Len())
	im := &image{mem, layout.At[layout.Job](mem[shm.First:]), layout.View(mem[rootOff:], shape)}
	h := im.header
	h.Magic, h.Version, h.Size, h.Root = layout.Magic, layout.Version, testSize, layout.NewHandle(int64(rootOff), testSize)
	im.Group.Magic = layout.Magic
	for rank := range testSize {
		im.Group.Origins[rank] = uint16(rank)
		h.Ranks[rank].Groups[0].Store(uint64(h.Root))
	}
	return im
}

// barrier puts members in their first call, with a step posted.
func (im *image) barrier(step uint32, members ...int) {
	for _, member := range members {
		t := &im.Members[member].Trace
		t.Begun, t.Calls[1].Kind = 1, layout.Barrier
		im.post(member, step)
	}
}

func (im *image) post(member int, step uint32) {
	im.Slots[step&1][member].Stamp.Store(step)
	im.Slots[(step-1)&1][member].Stamp.Store(step - 1)
}

func (im *image) shrinking(members ...int) {
	for _, member := range members {
		im.Members[member].Shrink.Store(layout.Shrinking)
	}
}

// describeFiles describes a job that went from one file to the other, with a bit
// in dead for each rank that has died.
func describeFiles(earlier, later []byte, dead uint8) (Job, error) {
	before, err := takeSample(bytes.NewReader(earlier))
	if err != nil {
		return Job{}, err
	}
	now, err := takeSample(bytes.NewReader(later))
	if err != nil {
		return Job{}, err
	}
	ranks := make([]Rank, len(now.ranks))
	for rank := range ranks {
		ranks[rank] = Rank{Rank: rank, State: Running}
		if dead>>rank&1 != 0 {
			ranks[rank].State = Dead
		}
	}
	return describe("test", before, now, ranks), nil
}

// These moments are too brief to catch in real processes.
var moments = []struct {
	name    string
	arrange func(*image)
	want    []string
}{
	{"idle", func(*image) {}, nil},
	{"all have posted", func(im *image) { im.barrier(1, 0, 1, 2) }, nil},
	{"the step wraps", func(im *image) {
		im.barrier(0, 0, 1)
		im.post(2, math.MaxUint32)
	}, []string{"ranks 0 and 1 are waiting for rank 2 (running) in barrier #1"}},
	{"one is a step behind within a call", func(im *image) {
		im.barrier(6, 1)
		im.barrier(5, 0, 2)
	}, []string{"rank 1 is waiting for ranks 0 and 2 (running) in barrier #1"}},
	{"all have arrived in Shrink", func(im *image) { im.shrinking(0, 1, 2) },
		[]string{"ranks 1 and 2 are waiting for rank 0 (running) in shrink"}},
	{"a closed member is still writing", func(im *image) {
		im.shrinking(0, 1)
		im.Members[2].Closed.Store(1)
		im.Members[2].Busy.Store(1)
	}, []string{"ranks 0 and 1 are waiting for rank 2 (running) in shrink"}},
	{"broken by nobody", func(im *image) {
		im.barrier(1, 0)
		im.Group.Broken.Store(99)
	}, []string{"group 0 is broken: no cause was recorded"}},
	{"a receive that has just been rung", func(im *image) {
		im.barrier(1, 0, 1)
		im.Members[2].Trace.Waiting = uint32(layout.Recv)
	}, []string{
		"ranks 0 and 1 are waiting for rank 2 (waiting) in barrier #1",
		"rank 2 is waiting for rank 0 (waiting) in recv from rank 0 with tag 0",
	}},
}

func TestMoments(t *testing.T) {
	for _, c := range moments {
		im := newImage()
		c.arrange(im)
		if j, err := describeFiles(im.mem, im.mem, 0); err != nil || !slices.Equal(j.Summary, c.want) {
			t.Errorf("%s: got %q, %v; want %q", c.name, j.Summary, err, c.want)
		}
	}
}

func TestDeadlocked(t *testing.T) {
	all := func(ranks ...int) Call { return Call{WaitingFor: ranks, steady: true} }
	one := func(ranks ...int) Call { return Call{WaitingFor: ranks, steady: true, anyOne: true} }
	for name, c := range map[string]struct {
		calls []Call // by rank
		want  []int
	}{
		"a chain":                     {[]Call{all(1), all(2), {}}, nil},
		"a ring":                      {[]Call{all(1), all(2), all(0)}, []int{0, 1, 2}},
		"a queue behind a cycle":      {[]Call{all(1), all(2), all(3), all(2)}, []int{2, 3}},
		"a cycle that also needs 2":   {[]Call{all(1, 2), all(0), {}}, []int{0, 1}},
		"a cycle that 2 may end":      {[]Call{one(1, 2), all(0), {}}, nil},
		"a cycle that is moving":      {[]Call{all(1), {WaitingFor: []int{0}}}, nil},
		"a rank that awaits itself":   {[]Call{{}, all(1)}, []int{1}},
		"all want a message from any": {[]Call{one(1, 2), one(0, 2), one(0, 1)}, []int{0, 1, 2}},
	} {
		j := Job{Groups: make([]Group, 1)}
		for rank, call := range c.calls {
			j.Ranks = append(j.Ranks, Rank{Rank: rank, State: Waiting})
			j.Groups[0].Members = append(j.Groups[0].Members, Member{Rank: rank, Current: []Call{call}})
		}
		if got := j.deadlocked(); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

var damages = []struct {
	says   string
	damage func(*image)
}{
	{"only just starting", func(im *image) { im.mem = im.mem[:100] }},
	{"only just starting", func(im *image) { im.header.Root = 0 }},
	{"does not start with a job's header", func(im *image) { im.header.Magic++ }},
	{"layout version 0,", func(im *image) { im.header.Version = 0 }},
	{"cut short", func(im *image) { im.mem = im.mem[:shm.First+100] }},
	{"job's size", func(im *image) { im.header.Size = layout.MaxRanks + 1 }},
	{"group's size", func(im *image) { im.header.Root++ }},
	{"outside the file", func(im *image) { im.header.Root += 1 << 40 }},
	{"outside the file", func(im *image) { im.header.Ranks[1].Groups[3].Store(1<<63 | 1) }},
	{"group's header", func(im *image) { im.Group.Origins[2] = testSize }},
	{"group's header", func(im *image) { im.Group.Magic++ }},
}

func TestDamage(t *testing.T) {
	for i, c := range damages {
		im := newImage()
		c.damage(im)
		if _, err := describeFiles(im.mem, im.mem, 0); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("damage %d: got %v, want %q", i, err, c.says)
		}
	}
}

// A patch is a list of edits to an image, each an offset and a byte. The words that
// matter are few and far apart, so a fuzzer does better with this than with the file.
const editSize = 5

func patchFor(im *image) (patch []byte) {
	idle := newImage().mem
	for off := shm.First; off < len(im.mem); off++ {
		if im.mem[off] != idle[off] {
			patch = append(binary.LittleEndian.AppendUint32(patch, uint32(off-shm.First)), im.mem[off])
		}
	}
	return patch
}

func patched(patch []byte) []byte {
	mem := newImage().mem
	for ; len(patch) >= editSize; patch = patch[editSize:] {
		mem[shm.First+binary.LittleEndian.Uint32(patch)%uint32(len(mem)-shm.First)] = patch[4]
	}
	return mem
}

func FuzzDescribe(f *testing.F) {
	for _, c := range moments {
		im := newImage()
		c.arrange(im)
		f.Add(patchFor(im), patchFor(im), uint8(0), uint16(0))
	}
	for _, c := range damages {
		im := newImage()
		c.damage(im)
		f.Add([]byte{}, patchFor(im), uint8(2), uint16(0))
	}
	f.Fuzz(func(t *testing.T, earlier, later []byte, dead uint8, cut uint16) {
		mem := patched(later)
		j, err := describeFiles(patched(earlier), mem[:len(mem)-int(cut)], dead)
		if err != nil {
			return
		}
		for _, w := range j.waits() {
			if slices.Min(w.WaitingFor) < 0 || slices.Max(w.WaitingFor) >= len(j.Ranks) {
				t.Errorf("rank %d of %d waits for %v", w.rank, len(j.Ranks), w.WaitingFor)
			}
		}
		if text := j.Text() + List([]Job{j}); strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
			t.Errorf("a control character in %q", text)
		}
		if _, err := json.Marshal(j); err != nil {
			t.Error(err)
		}
	})
}
