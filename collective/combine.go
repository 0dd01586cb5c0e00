package collective

import (
	"unsafe"

	"github.com/huddle/huddle/internal/buffer"
	"github.com/huddle/huddle/internal/kernel"
)

// The kernels take bare pointers. Each one here comes from a slice that holds at
// least the bytes that the kernel is told to touch.

// scratchBlock is how many bytes at a time go through scratch memory: few enough
// to stay in L1.
const scratchBlock = 8 << 10

// A combiner is a caller's combine function with its type erased. It is nil for a
// call that has an operator.
type combiner func(acc, next []byte)

// foldFunc is fold with a caller's function.
func foldFunc[T any](k *call, combine func(acc, next []T)) error {
	if combine == nil {
		k.reject("combine is nil")
	}
	return k.fold(func(acc, next []byte) { combine(buffer.As[T](acc), buffer.As[T](next)) })
}

// combine folds n bytes of k.ins, from off, and stores the result in all k.outs.
// In a Scan with an output for each input, each gets the fold up to its own. An
// output may be one of the inputs.
func (k *call) combine(f combiner, off, n int) {
	if f != nil {
		k.combineWith(f, off, n)
		return
	}
	for end := off + n; off < end; off += n {
		k.inPtrs, n = pointers(k.inPtrs, k.ins, off, end-off)
		k.outPtrs, n = pointers(k.outPtrs, k.outs, off, n)
		if k.delivery() == prefixes && len(k.outs) > 1 {
			k.scan(n / k.elemSize)
		} else {
			k.counters.KernelCalls += int64(kernel.Weave(k.number, kernel.Op(k.sig.Op), k.outPtrs, k.inPtrs, nil, n))
		}
	}
}

// pointers sets ptrs to the operands at off, and returns how many bytes, up to n,
// are contiguous in all of them.
func pointers(ptrs []unsafe.Pointer, operands []buffer.Buffer, off, n int) ([]unsafe.Pointer, int) {
	ptrs = ptrs[:0]
	for i := range operands {
		run := operands[i].Next(off)
		ptrs, n = append(ptrs, buffer.Pointer(run)), min(n, len(run))
	}
	return ptrs, n
}

func (k *call) reduce(t kernel.Type, op kernel.Op, dsts, srcs []unsafe.Pointer, count int) {
	k.counters.KernelCalls += int64(kernel.Reduce(t, op, dsts, srcs, 0, count))
}

// dropOperands empties the operands, so that they keep no buffer alive.
func (k *call) dropOperands() {
	if len(k.ins) == 0 {
		return
	}
	clear(k.ins)
	clear(k.outs)
	clear(k.inPtrs)
	clear(k.outPtrs)
	k.ins, k.outs, k.inPtrs, k.outPtrs = k.ins[:0], k.outs[:0], k.inPtrs[:0], k.outPtrs[:0]
}

func (k *call) combineWith(f combiner, off, n int) {
	block := k.wholeElems(scratchBlock)
	for end := off + n; off < end; off += block {
		acc := k.room(min(block, end-off))
		k.ins[0].Read(acc, off)
		for i := 1; i < len(k.ins); i++ {
			f(acc, k.ins[i].Run(off)[:len(acc)])
			k.counters.KernelCalls++
		}
		for i := range k.outs {
			k.outs[i].Write(acc, off)
		}
	}
}

// scan stores the fold of inputs 0 to r in output r, for count elements.
func (k *call) scan(count int) {
	op, in, out := kernel.Op(k.sig.Op), k.inPtrs, k.outPtrs
	if op == kernel.Mean || k.number == kernel.Float16 || k.number == kernel.BFloat16 {
		k.scanWide(op, count)
		return
	}
	k.reduce(k.number, op, out[:1], in[:1], count)
	for r := 1; r < len(in); r++ {
		in[r-1] = out[r-1] // Each result is the next one's first operand.
		k.reduce(k.number, op, out[r:r+1], in[r-1:r+1], count)
	}
}

// scanWide is scan where a result has been divided or rounded, and so cannot serve
// as the running value. That is kept in scratch memory instead.
func (k *call) scanWide(op kernel.Op, count int) {
	wide, mean := k.number, op == kernel.Mean
	if k.elemSize == 2 {
		wide = kernel.Float32
	}
	if mean {
		op = kernel.Sum
	}
	room, block := k.room(2*scratchBlock), scratchBlock/wide.Size()
	acc, next := buffer.Pointer(room), buffer.Pointer(room[scratchBlock:])
	ranks := len(k.inPtrs)
	k.inPtrs = append(k.inPtrs, acc, next)
	pair := k.inPtrs[ranks:]
	for done := 0; done < count; done += block {
		n, off := min(block, count-done), done*k.elemSize
		for r := range ranks {
			kernel.Convert(wide, pair[min(r, 1)], k.number, unsafe.Add(k.inPtrs[r], off), n)
			k.reduce(wide, op, pair[:1], pair[:min(r+1, 2)], n)
			result := acc
			if mean {
				kernel.Divide(wide, next, acc, n, r+1)
				result = next
			}
			kernel.Convert(k.number, unsafe.Add(k.outPtrs[r], off), wide, result, n)
		}
	}
}
