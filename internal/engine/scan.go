package engine

import (
	"unsafe"

	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/kernel"
)

// scan stores the reduction of inputs 0 to r in output r, for count elements. It returns the
// number of kernel calls.
func (b *batch) scan(out, in []unsafe.Pointer, count int) (calls int) {
	t, op := b.flow.Type.Number, b.flow.Operator()
	if op == kernel.Mean || t == kernel.Float16 || t == kernel.BFloat16 {
		return b.scanWide(out, in, count)
	}
	calls = kernel.Reduce(t, op, out[:1], in[:1], count)
	for r := 1; r < len(in); r++ {
		in[r-1] = out[r-1] // Each result is the next one's first operand.
		calls += kernel.Reduce(t, op, out[r:r+1], in[r-1:r+1], count)
	}
	return calls
}

// scanWide is scan where a result has been divided or rounded, and so cannot serve as the
// running value. That is kept in scratch memory instead.
func (b *batch) scanWide(out, in []unsafe.Pointer, count int) (calls int) {
	t, op := b.flow.Type.Number, b.flow.Operator()
	wide, mean := t, op == kernel.Mean
	if t.Size() == 2 {
		wide = kernel.Float32
	}
	if mean {
		op = kernel.Sum
	}
	room, block := b.room(2*scratchBlock), scratchBlock/wide.Size()
	acc, next := buffer.Pointer(room), buffer.Pointer(room[scratchBlock:])
	pair := []unsafe.Pointer{acc, next}
	for done := 0; done < count; done += block {
		n, off := min(block, count-done), done*t.Size()
		for r := range in {
			kernel.Convert(wide, pair[min(r, 1)], t, unsafe.Add(in[r], off), n)
			calls += kernel.Reduce(wide, op, pair[:1], pair[:min(r+1, 2)], n)
			result := acc
			if mean {
				kernel.Divide(wide, next, acc, n, r+1)
				result = next
			}
			kernel.Convert(t, unsafe.Add(out[r], off), wide, result, n)
		}
	}
	return calls
}
