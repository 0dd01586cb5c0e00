package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Operands are in the Go assembler's order: the destination comes last.

const (
	unordered   = operand.U8(3) // the VCMPPS predicate "either is NaN"
	nearestEven = operand.U8(0) // the VCVTPS2PH rounding mode
	oddWords    = operand.U8(0xaa)
)

// Patterns for loadConstants.
const (
	ones16    uint64 = 0x0001_0001_0001_0001
	abs16     uint64 = 0x7fff_7fff_7fff_7fff
	lowBytes  uint64 = 0x00ff_00ff_00ff_00ff
	highWords uint64 = 0xffff0000_ffff0000
	ones32    uint64 = 0x00000001_00000001
	belowHalf uint64 = 0x00007fff_00007fff
	sign64    uint64 = 1 << 63
	dropped   uint64 = 1<<40 - 1 // see roundToOdd in package kernel
)

func avx2Constants(r reduction) []uint64 {
	switch {
	case r.kind == half:
		return []uint64{abs16, repeat16(r.infinity())}
	case r.kind == bfloat:
		return []uint64{abs16, repeat16(r.infinity()), highWords, ones16}
	case r.element == int8s && r.op == opProduct:
		return []uint64{lowBytes}
	case r.element == uint64s:
		return []uint64{sign64}
	}
	return nil
}

type floatOps struct{ add, mul, div, min, max, cmp func(...operand.Op) }

func (a *avx2) floatOps(lane element) floatOps {
	if lane == float64s {
		return floatOps{a.VADDPD, a.VMULPD, a.VDIVPD, a.VMINPD, a.VMAXPD, a.VCMPPD}
	}
	return floatOps{a.VADDPS, a.VMULPS, a.VDIVPS, a.VMINPS, a.VMAXPS, a.VCMPPS}
}

// inRegister returns from, after loading it into input if it is in memory.
func (a *avx2) inRegister(from operand.Op) operand.Op {
	if operand.IsMem(from) {
		a.VMOVDQU(from, input)
		return input
	}
	return from
}

// widen converts a vector of 16-bit floats into first and then second, and
// calls done after each. Float16 splits into its lower and upper half. BFloat16
// splits into even and odd elements, which needs no shuffle.
func (a *avx2) widen(e element, from operand.Op, first, second reg.VecPhysical, done func(which int)) {
	memory, inMemory := from.(operand.Mem)
	switch {
	case e.kind == bfloat:
		from = a.inRegister(from)
		a.VPSLLD(operand.U8(16), from, first)
		done(0)
		a.VPAND(a.loaded[highWords], from, second)
	case inMemory:
		a.VCVTPH2PS(memory, first)
		done(0)
		a.VCVTPH2PS(memory.Offset(16), second)
	default:
		a.VCVTPH2PS(input.AsX(), first)
		done(0)
		a.VEXTRACTI128(operand.U8(1), input, input.AsX())
		a.VCVTPH2PS(input.AsX(), second)
	}
	done(1)
}

// fold sets the accumulators of vector i from the first source, or combines a later one into them.
func (a *avx2) fold(r reduction, i int, from operand.Op, first bool) {
	switch {
	case first && r.widens():
		a.widen(r.element, from, acc[i], acc[i+4], func(int) {})
	case first:
		a.VMOVDQU(from, acc[i])
	case r.widens():
		a.widen(r.element, from, tmp0, tmp0, func(which int) { a.foldFloat(r, acc[i+4*which], tmp0) })
	case r.isFloat():
		a.foldFloat(r, acc[i], from)
	default:
		a.foldInteger(r, acc[i], from)
	}
}

// foldFloat sets x = x op y, and may overwrite y if it is a register.
func (a *avx2) foldFloat(r reduction, x, y operand.Op) {
	f := a.floatOps(r.lane())
	// Given a NaN or two zeros, VMIN and VMAX return one fixed operand. So they
	// run both ways round, and the two answers are merged.
	switch r.op {
	case opSum:
		f.add(y, x, x)
	case opProduct:
		f.mul(y, x, x)
	case opMin:
		y = a.inRegister(y)
		f.min(y, x, tmp1)
		f.min(x, y, x)
		a.VORPS(tmp1, x, x) // keeps a NaN, and prefers -0
	case opMax:
		y = a.inRegister(y)
		f.max(y, x, tmp1)
		f.max(x, y, x)
		f.cmp(unordered, tmp1, x, y)
		a.VANDPS(tmp1, x, x) // prefers +0
		a.VORPS(y, x, x)
	}
}

// foldInteger sets x = x op y.
func (a *avx2) foldInteger(r reduction, x, y operand.Op) {
	single := map[string]func(...operand.Op){
		"sumInt8": a.VPADDB, "sumInt16": a.VPADDW, "sumInt32": a.VPADDD, "sumInt64": a.VPADDQ,
		"productInt16": a.VPMULLW, "productInt32": a.VPMULLD,
		"minInt8": a.VPMINSB, "minInt16": a.VPMINSW, "minInt32": a.VPMINSD,
		"maxInt8": a.VPMAXSB, "maxInt16": a.VPMAXSW, "maxInt32": a.VPMAXSD,
		"minUint8": a.VPMINUB, "minUint16": a.VPMINUW, "minUint32": a.VPMINUD,
		"maxUint8": a.VPMAXUB, "maxUint16": a.VPMAXUW, "maxUint32": a.VPMAXUD,
	}
	if instruction, ok := single[r.symbol()]; ok {
		instruction(y, x, x)
		return
	}
	if r.bitwise() {
		map[operator]func(y, x, dst operand.Op){opAnd: a.VPAND, opOr: a.VPOR, opXor: a.VPXOR}[r.op](y, x, x)
		return
	}
	y = a.inRegister(y)
	switch {
	case r.op == opProduct && r.size == 1: // even and odd bytes apart, as words
		a.VPMULLW(y, x, tmp0)
		a.VPAND(a.loaded[lowBytes], tmp0, tmp0)
		a.VPSRLW(operand.U8(8), x, x)
		a.VPANDN(y, a.loaded[lowBytes], tmp1)
		a.VPMULLW(tmp1, x, x)
		a.VPOR(tmp0, x, x)
	case r.op == opProduct: // 64 bits, from three products of 32-bit halves
		a.VPSRLQ(operand.U8(32), x, tmp0)
		a.VPMULUDQ(y, tmp0, tmp0)
		a.VPSRLQ(operand.U8(32), y, tmp1)
		a.VPMULUDQ(x, tmp1, tmp1)
		a.VPADDQ(tmp1, tmp0, tmp0)
		a.VPSLLQ(operand.U8(32), tmp0, tmp0)
		a.VPMULUDQ(y, x, x)
		a.VPADDQ(tmp0, x, x)
	default: // 64-bit min and max; the only comparison is signed
		left, right := x, y
		if r.kind == unsigned {
			left, right = tmp0, tmp1
			a.VPXOR(a.loaded[sign64], x, left)
			a.VPXOR(a.loaded[sign64], y, right)
		}
		if r.op == opMax {
			left, right = right, left
		}
		a.VPCMPGTQ(right, left, tmp0)
		a.VBLENDVPD(tmp0, y, x, x)
	}
}

// finish leaves the bytes to store for vector i in acc[i].
func (a *avx2) finish(e element, i int) {
	x := acc[i]
	markNaNs := func() {
		a.VPAND(a.loaded[abs16], x, tmp0)
		a.VPCMPGTW(a.loaded[repeat16(e.infinity())], tmp0, tmp0)
	}
	switch e.kind {
	case ieee:
		a.canonical(e, x)
	case half:
		upper := acc[i+4]
		a.VCVTPS2PH(nearestEven, x, x.AsX())
		a.VCVTPS2PH(nearestEven, upper, upper.AsX())
		a.VINSERTI128(operand.U8(1), upper.AsX(), x, x)
		markNaNs()
		a.VPOR(tmp0, x, x)
	case bfloat:
		// Gather the upper words in x and the lower words in rest, and round all
		// sixteen at once: up if rest, less one where x is even, has its top bit.
		odd, rest := acc[i+4], tmp1
		a.VPSLLD(operand.U8(16), odd, rest)
		a.VPBLENDW(oddWords, rest, x, rest)
		a.VPSRLD(operand.U8(16), x, x)
		a.VPBLENDW(oddWords, odd, x, x)
		markNaNs()
		a.VPANDN(a.loaded[ones16], x, odd)
		a.VPSUBUSW(odd, rest, rest)
		a.VPSRLW(operand.U8(15), rest, rest)
		a.VPADDW(rest, x, x)
		a.VPOR(tmp0, x, x)
	}
}

// canonical sets every bit of each NaN in x.
func (a *avx2) canonical(lane element, x reg.VecPhysical) {
	cmp := a.floatOps(lane).cmp
	if x.Size() == zmmBytes {
		cmp(unordered, x, x, chosen)
		map[element]func(...operand.Op){float32s: a.VPTERNLOGD, float64s: a.VPTERNLOGQ}[lane](setAll, x, x, chosen, x)
		return
	}
	cmp(unordered, x, x, tmp0)
	a.VORPS(tmp0, x, x)
}
