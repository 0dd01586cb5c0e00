package main

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

// Registers are assigned by hand, which keeps the output stable.
var (
	dstList, dstEnd   = reg.RDI, reg.R8
	srcList, srcEnd   = reg.RSI, reg.R9
	offset, end       = reg.RAX, reg.RBX
	cursor            = reg.RCX // walks a list of pointers
	address           = reg.RDX // the current pointer plus offset
	divisor           = reg.R10
	lead              = reg.R11 // a woven step's offset in the first span
	scratch           = reg.R12
	copyList, copyEnd = reg.R13, reg.R15
	oddMode           = reg.R14L // how the caller's MXCSR differs from the default

	// Vector i of a step accumulates in acc[i], and in acc[i+4] too if it widens.
	acc        = []reg.VecPhysical{reg.Y0, reg.Y1, reg.Y2, reg.Y3, reg.Y4, reg.Y5, reg.Y6, reg.Y7}
	tmp0, tmp1 = reg.Y8, reg.Y9
	input      = reg.Y10
	constants  = []reg.VecPhysical{reg.Y11, reg.Y12, reg.Y13, reg.Y14}
	scale      = reg.Y15
)

const ymmBytes = 32

// avx2 emits amd64 assembly. This file has the loops; avx2_math.go has the
// arithmetic inside them.
type avx2 struct {
	*build.Context
	kernels
	swapTable  operand.Mem                // see avx512.go
	loaded     map[uint64]reg.VecPhysical // the current function's constants
	callerMode operand.Op                 // where the current function keeps its caller's MXCSR, if it does
}

func newAVX2(k kernels) *avx2 { return &avx2{Context: build.NewContext(), kernels: k} }

func assembleAVX2(k kernels) []byte {
	a := newAVX2(k)
	a.copyBlocks()
	return a.assemble()
}

func (a *avx2) assemble() []byte {
	for _, r := range a.reductions {
		a.reduction(r)
	}
	for _, r := range a.woven {
		a.weave(r)
	}
	for _, c := range a.conversions {
		a.conversion(c)
	}
	file := must(a.Result())
	if err := pass.Compile.Execute(file); err != nil {
		panic(err)
	}
	text := must(printer.NewGoAsm(printer.Config{}).Print(file))
	_, body, _ := bytes.Cut(text, []byte("\n\n")) // drop avo's own header
	return append([]byte(header), body...)
}

func (a *avx2) function(name, signature string) {
	a.Function(name + a.suffix)
	a.Attributes(attr.NOSPLIT)
	a.SignatureExpr(signature)
	a.loaded, a.callerMode = map[uint64]reg.VecPhysical{}, nil
}

// enterDefaultMode makes the arithmetic IEEE 754's until ret, whatever C code has
// done to this thread. It reads MXCSR only if quickProbe fails, and writes it only if
// it must, because both are slow.
func (a *avx2) enterDefaultMode() {
	const controls, standard = operand.U32(0xffc0), operand.U32(0x1f80)
	frame := a.AllocLocal(8)
	a.callerMode = frame
	probe, x := operand.NewDataAddr(operand.Symbol{Name: "·quickProbe"}, 0), tmp0.AsX()
	a.XORL(oddMode, oddMode)
	a.VMOVUPS(probe, x)
	a.VADDPS(probe.Offset(16), x, x)
	a.VPXOR(probe.Offset(32), x, x)
	a.VPTEST(x, x)
	a.JEQ(operand.LabelRef("entered"))
	a.VSTMXCSR(frame)
	a.MOVL(frame, oddMode)
	a.ANDL(controls, oddMode)
	a.XORL(standard, oddMode)
	a.JEQ(operand.LabelRef("entered"))
	a.MOVL(standard, frame.Offset(4))
	a.VLDMXCSR(frame.Offset(4))
	a.Label("entered")
}

func (a *avx2) ret() {
	if a.callerMode != nil {
		a.TESTL(oddMode, oddMode)
		a.JEQ(operand.LabelRef("left"))
		a.VLDMXCSR(a.callerMode)
		a.Label("left")
	}
	a.VZEROUPPER()
	a.RET()
}

// loadConstants fills a register with each 64-bit pattern, for a.loaded.
func (a *avx2) loadConstants(patterns ...uint64) {
	for i, p := range patterns {
		y := constants[i]
		a.MOVQ(operand.U64(p), scratch)
		a.VMOVQ(scratch, y.AsX())
		a.VPBROADCASTQ(y.AsX(), sized(y, a.vector))
		a.loaded[p] = y
	}
}

// sized returns the 512-bit register of y if a vector has that many bytes, and otherwise y.
func sized(y reg.VecPhysical, bytes int) reg.VecPhysical {
	if bytes == zmmBytes {
		return z(y)
	}
	return y
}

// steps returns the bytes in the steps of r's loops.
func (a *avx2) steps(r reduction) []int {
	widths := r.steps(ymmBytes)
	if a.vector == zmmBytes {
		widths[0] = 4 * zmmBytes
	}
	return widths
}

func at(base reg.Register, displacement int) operand.Mem {
	return operand.Mem{Base: base, Disp: displacement}
}

// loadPart reads 1, 2, 4 or 8 bytes at address into input, clears the rest of it, and returns it.
func (a *avx2) loadPart(bytes int) operand.Op {
	from := at(address, 0)
	switch bytes {
	case 8:
		a.VMOVQ(from, input.AsX())
	case 4:
		a.VMOVD(from, input.AsX())
	default:
		map[int]func(m, r operand.Op){1: a.MOVBLZX, 2: a.MOVWLZX}[bytes](from, reg.R12L)
		a.VMOVD(reg.R12L, input.AsX())
	}
	return input
}

// store writes the first bytes of y, a power of two.
func (a *avx2) store(y reg.VecPhysical, to operand.Mem, bytes int) {
	switch bytes {
	case 64:
		a.VMOVDQU64(z(y), to)
	case 32:
		a.VMOVDQU(y, to)
	case 16:
		a.VMOVDQU(y.AsX(), to)
	case 8:
		a.VMOVQ(y.AsX(), to)
	case 4:
		a.VMOVD(y.AsX(), to)
	default:
		map[int]func(i, x, m operand.Op){1: a.VPEXTRB, 2: a.VPEXTRW}[bytes](operand.U8(0), y.AsX(), to)
	}
}

// loadList loads the bounds of a slice argument whose items are that many words.
func (a *avx2) loadList(name string, words int, base, end reg.Register) {
	a.Load(a.Param(name).Base(), base)
	a.Load(a.Param(name).Len(), end)
	if words == 2 {
		a.ADDQ(end, end)
	}
	a.LEAQ(operand.Mem{Base: base, Index: end, Scale: 8}, end)
}

func (a *avx2) loadArrays() {
	a.loadList("dsts", 1, dstList, dstEnd)
	a.loadList("srcs", 1, srcList, srcEnd)
	a.Load(a.Param("off"), offset)
	a.Load(a.Param("end"), end)
}

// prologue loads what the steps of r need.
func (a *avx2) prologue(r reduction) {
	if r.isFloat() {
		a.enterDefaultMode()
	}
	a.loadArrays()
	a.loadConstants(avx2Constants(r)...)
	if a.vector == zmmBytes && r.widens() {
		a.loadConstants512(r.element)
	}
	if r.divides() {
		a.loadScale(r.lane())
	}
}

func (a *avx2) reduction(r reduction) {
	a.function(r.symbol(), "func(dsts, srcs []*byte, off, end, by int)")
	a.prologue(r)
	a.loops(a.steps(r), func(label string, bytes int) { a.step(r, label, bytes) })
}

// loops takes offset up to end, which is greater, in steps of each width in turn,
// and returns. A short call jumps straight to the first loop that it needs.
func (a *avx2) loops(widths []int, step func(label string, width int)) {
	label := func(width int) string { return fmt.Sprint("by", width) }
	test := func(width int) {
		a.CMPQ(end, operand.U32(width))
		a.JGE(operand.LabelRef(label(width)))
	}
	last := len(widths) - 1
	a.SUBQ(offset, end) // From here on, it counts what is left.
	a.Label("choose")
	for _, width := range widths[:last] {
		test(width)
	}
	for _, width := range slices.Backward(widths) {
		a.Label(label(width))
		step(label(width), width)
		a.ADDQ(operand.U32(width), offset)
		a.SUBQ(operand.U32(width), end)
		a.JEQ(operand.LabelRef("done"))
		test(width)
		if width != widths[last] {
			a.JMP(operand.LabelRef("choose"))
		}
	}
	a.Label("done")
	a.ret()
}

// next points address at the next array of a list, whose offset counts units of size bytes.
func (a *avx2) next(size int) {
	a.MOVQ(at(cursor, 0), address)
	if size == 1 {
		a.ADDQ(offset, address)
	} else {
		a.LEAQ(operand.Mem{Base: address, Index: offset, Scale: uint8(size)}, address)
	}
	a.ADDQ(operand.U8(8), cursor)
}

// eachSource calls read to emit the code for the first source, and for the others.
func (a *avx2) eachSource(label string, size int, read func(first bool)) {
	a.MOVQ(srcList, cursor)
	a.next(size)
	read(true)
	a.CMPQ(cursor, srcEnd)
	a.JEQ(operand.LabelRef(label + "Finish"))
	a.Label(label + "Fold")
	a.next(size)
	read(false)
	a.CMPQ(cursor, srcEnd)
	a.JNE(operand.LabelRef(label + "Fold"))
	a.Label(label + "Finish")
}

// storeAll writes that many bytes from each of n accumulators to every destination.
func (a *avx2) storeAll(label string, size, n, bytes int) {
	a.MOVQ(dstList, cursor)
	a.Label(label + "Store")
	a.next(size)
	for i := range n {
		a.store(acc[i], at(address, i*bytes), bytes)
	}
	a.CMPQ(cursor, dstEnd)
	a.JNE(operand.LabelRef(label + "Store"))
}

// step folds that many bytes of every source and only then stores them to every
// destination.
func (a *avx2) step(r reduction, label string, bytes int) {
	if a.vector == zmmBytes && bytes > ymmBytes {
		a.step512(r.element, label)
		return
	}
	n := max(bytes/ymmBytes, 1)
	a.eachSource(label, 1, func(first bool) {
		for i := range n {
			var from operand.Op = at(address, i*ymmBytes)
			if bytes < ymmBytes {
				from = a.loadPart(bytes)
			}
			a.fold(r, i, from, first)
		}
	})
	if r.divides() {
		a.divide(r.element, label, func(instruction func(...operand.Op)) {
			for i := range n {
				instruction(scale, acc[i], acc[i])
				if r.widens() {
					instruction(scale, acc[i+4], acc[i+4])
				}
			}
		})
	}
	for i := range n {
		a.finish(r.element, i)
	}
	a.storeAll(label, 1, n, bytes/n)
}

// branchIfInexact jumps to inexact if the divisor is not a power of two.
func (a *avx2) branchIfInexact(inexact string) {
	a.LEAQ(at(divisor, -1), scratch)
	a.TESTQ(divisor, scratch)
	a.JNE(operand.LabelRef(inexact))
}

// loadScale fills scale with the divisor, or with its reciprocal if that is exact.
func (a *avx2) loadScale(lane element) {
	convert, divide, broadcast := a.VCVTSI2SSQ, a.VDIVSS, a.VBROADCASTSS
	if lane == float64s {
		convert, divide = a.VCVTSI2SDQ, a.VDIVSD
		broadcast = a.VBROADCASTSD
	}
	x, one := scale.AsX(), tmp0.AsX()
	a.Load(a.Param("by"), divisor)
	a.CMPQ(divisor, operand.U8(1))
	a.JEQ(operand.LabelRef("scaled"))
	a.VPXOR(x, x, x)
	convert(divisor, x, x)
	a.branchIfInexact("broadcast")
	a.MOVQ(operand.U32(1), scratch)
	convert(scratch, x, one)
	divide(x, one, x)
	a.Label("broadcast")
	broadcast(x, sized(scale, a.vector))
	a.Label("scaled")
}

// divide has apply emit an instruction with scale for every accumulator.
func (a *avx2) divide(e element, label string, apply func(instruction func(...operand.Op))) {
	f := a.floatOps(e.lane())
	a.CMPQ(divisor, operand.U8(1))
	a.JEQ(operand.LabelRef(label + "Round"))
	a.branchIfInexact(label + "Divide")
	apply(f.mul)
	a.JMP(operand.LabelRef(label + "Round"))
	a.Label(label + "Divide")
	apply(f.div)
	a.Label(label + "Round")
}
