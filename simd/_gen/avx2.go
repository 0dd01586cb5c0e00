package main

import (
	"bytes"
	"fmt"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

// Registers are assigned by hand because loadPart and storePart share them.
var (
	dstList, dstEnd   = reg.RDI, reg.R8
	srcList, srcEnd   = reg.RSI, reg.R9
	offset, end       = reg.RAX, reg.RBX
	cursor            = reg.RCX // walks a list of pointers
	address           = reg.RDX // the current pointer plus offset
	divisor           = reg.R10
	length            = reg.R11 // the bytes in this step
	scratch           = reg.R12
	copyList, copyEnd = reg.R13, reg.R15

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
	loaded map[uint64]reg.VecPhysical // the current function's constants
}

func assembleAVX2(all []reduction) ([]byte, error) {
	a := &avx2{Context: build.NewContext()}
	a.partRoutines()
	for _, r := range all {
		a.reduction(r)
	}
	for _, r := range woven(all) {
		a.weave(r)
	}
	a.copyBlocks()
	for _, c := range conversions() {
		a.conversion(c)
	}
	file, err := a.Result()
	if err != nil {
		return nil, err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return nil, err
	}
	text, err := printer.NewGoAsm(printer.Config{}).Print(file)
	if err != nil {
		return nil, err
	}
	_, body, _ := bytes.Cut(text, []byte("\n\n")) // drop avo's own header
	return append([]byte(header), body...), nil
}

func (a *avx2) function(name, signature string) {
	a.Function(name)
	a.Attributes(attr.NOSPLIT)
	a.SignatureExpr(signature)
	a.loaded = map[uint64]reg.VecPhysical{}
}

// loadConstants fills a register with each 64-bit pattern, for a.loaded.
func (a *avx2) loadConstants(patterns ...uint64) {
	for i, p := range patterns {
		y := constants[i]
		a.MOVQ(operand.U64(p), scratch)
		a.VMOVQ(scratch, y.AsX())
		a.VPBROADCASTQ(y.AsX(), y)
		a.loaded[p] = y
	}
}

func at(base reg.Register, displacement int) operand.Mem {
	return operand.Mem{Base: base, Disp: displacement}
}

// partRoutines emits loadPart, which reads length bytes (1 to 32) at address
// into input, and storePart, which writes them from acc[0]. Each moves two
// pieces of the widest size that fits, one at either end, so they touch nothing
// outside. Where the pieces overlap, an element is just computed twice.
func (a *avx2) partRoutines() {
	head := at(address, 0)
	tail := func(size int) operand.Mem { return operand.Mem{Base: address, Index: length, Scale: 1, Disp: -size} }
	routine := func(name string, move func(size int)) {
		a.function(name, "func()")
		for size := 16; size > 1; size /= 2 {
			shorter := fmt.Sprint("below", size)
			a.CMPQ(length, operand.U8(size))
			a.JB(operand.LabelRef(shorter))
			move(size)
			a.RET()
			a.Label(shorter)
		}
		move(1)
		a.RET()
	}
	first, second := operand.U8(0), operand.U8(1)

	insert := map[int]func(i, m, x, y operand.Op){1: a.VPINSRB, 2: a.VPINSRW, 4: a.VPINSRD, 8: a.VPINSRQ}
	routine("loadPart", func(size int) {
		x := input.AsX()
		if size == 16 {
			a.VMOVDQU(head, x)
			a.VINSERTI128(second, tail(size), input, input)
			return
		}
		a.VPXOR(x, x, x)
		insert[size](first, head, x, x)
		insert[size](second, tail(size), x, x)
	})

	extract := map[int]func(i, x, m operand.Op){1: a.VPEXTRB, 2: a.VPEXTRW, 4: a.VPEXTRD, 8: a.VPEXTRQ}
	routine("storePart", func(size int) {
		x := acc[0].AsX()
		if size == 16 {
			a.VMOVDQU(x, head)
			a.VEXTRACTI128(second, acc[0], tail(size))
			return
		}
		extract[size](first, x, head)
		extract[size](second, x, tail(size))
	})
}

// loadList loads the bounds of a slice argument whose items are that many words.
func (a *avx2) loadList(name string, words int, base, end reg.Register) {
	a.Load(a.Param(name).Base(), base)
	a.Load(a.Param(name).Len(), end)
	a.IMUL3Q(operand.U8(8*words), end, end)
	a.ADDQ(base, end)
}

// prologue loads what the steps of r need.
func (a *avx2) prologue(r reduction) {
	a.loadList("dsts", 1, dstList, dstEnd)
	a.loadList("srcs", 1, srcList, srcEnd)
	a.Load(a.Param("off"), offset)
	a.Load(a.Param("end"), end)
	a.loadConstants(avx2Constants(r)...)
	if r.divides() {
		a.loadScale(r.lane())
	}
}

func (a *avx2) reduction(r reduction) {
	a.function(r.symbol(), "func(dsts, srcs []*byte, off, end, by int)")
	a.prologue(r)
	for _, n := range r.unrolls() {
		loop := fmt.Sprint("by", n*ymmBytes)
		a.JMP(operand.LabelRef(loop + "Test"))
		a.Label(loop)
		a.step(r, loop, n, false)
		a.ADDQ(operand.U32(n*ymmBytes), offset)
		a.Label(loop + "Test")
		a.LEAQ(at(offset, n*ymmBytes), scratch)
		a.CMPQ(scratch, end)
		a.JLE(operand.LabelRef(loop))
	}

	a.JMP(operand.LabelRef("partTest"))
	a.Label("part")
	a.MOVQ(operand.U32(ymmBytes), scratch)
	a.CMPQ(length, scratch)
	a.CMOVQGT(scratch, length)
	a.step(r, "part", 1, true)
	a.ADDQ(length, offset)
	a.Label("partTest")
	a.MOVQ(end, length)
	a.SUBQ(offset, length)
	a.JG(operand.LabelRef("part"))
	a.VZEROUPPER()
	a.RET()
}

// step folds n vectors of every source and only then stores them to every
// destination. If part is set, its one vector has only length bytes.
func (a *avx2) step(r reduction, label string, n int, part bool) {
	next := func() {
		a.MOVQ(at(cursor, 0), address)
		a.ADDQ(offset, address)
		a.ADDQ(operand.U8(8), cursor)
	}
	read := func(use func(r reduction, i int, from operand.Op)) {
		next()
		if part {
			a.CALL(operand.LabelRef("·loadPart(SB)"))
			use(r, 0, input)
			return
		}
		for i := range n {
			use(r, i, at(address, i*ymmBytes))
		}
	}

	a.MOVQ(srcList, cursor)
	read(a.start)
	a.CMPQ(cursor, srcEnd)
	a.JEQ(operand.LabelRef(label + "Finish"))
	a.Label(label + "Fold")
	read(a.fold)
	a.CMPQ(cursor, srcEnd)
	a.JNE(operand.LabelRef(label + "Fold"))

	a.Label(label + "Finish")
	if r.divides() {
		a.divide(r.element, label, n)
	}
	for i := range n {
		a.finish(r.element, i)
	}

	a.MOVQ(dstList, cursor)
	a.Label(label + "Store")
	next()
	if part {
		a.CALL(operand.LabelRef("·storePart(SB)"))
	} else {
		for i := range n {
			a.VMOVDQU(acc[i], at(address, i*ymmBytes))
		}
	}
	a.CMPQ(cursor, dstEnd)
	a.JNE(operand.LabelRef(label + "Store"))
}

// branchOnDivisor jumps to one if the divisor is 1, to inexact if it is not a
// power of two, and otherwise falls through.
func (a *avx2) branchOnDivisor(one, inexact string) {
	a.CMPQ(divisor, operand.U8(1))
	a.JEQ(operand.LabelRef(one))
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
	a.VPXOR(x, x, x)
	convert(divisor, x, x)
	a.branchOnDivisor("scaleReady", "scaleReady")
	a.MOVQ(operand.U32(1), scratch)
	convert(scratch, x, one)
	divide(x, one, x)
	a.Label("scaleReady")
	broadcast(x, scale)
}

func (a *avx2) divide(e element, label string, n int) {
	f := a.floatOps(e.lane())
	apply := func(instruction func(...operand.Op)) {
		for i := range n {
			instruction(scale, acc[i], acc[i])
			if e.widens() {
				instruction(scale, acc[i+4], acc[i+4])
			}
		}
	}
	a.branchOnDivisor(label+"Round", label+"Divide")
	apply(f.mul)
	a.JMP(operand.LabelRef(label + "Round"))
	a.Label(label + "Divide")
	apply(f.div)
	a.Label(label + "Round")
}

func (a *avx2) conversion(c conversion) {
	a.function(c.symbol(), "func(dst, src *byte, n int)")
	dst, src := dstList, srcList
	a.Load(a.Param("dst"), dst)
	a.Load(a.Param("src"), src)
	a.Load(a.Param("n"), length)
	a.loadConstants(avx2ConversionConstants(c)...)
	a.Label("loop")
	a.loadAsFloat32(c, src)
	a.storeFromFloat32(c.dst, dst)
	a.ADDQ(operand.U8(8*c.src.size), src)
	a.ADDQ(operand.U8(8*c.dst.size), dst)
	a.SUBQ(operand.U8(8), length)
	a.JG(operand.LabelRef("loop"))
	a.VZEROUPPER()
	a.RET()
}
