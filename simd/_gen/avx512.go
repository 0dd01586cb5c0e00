package main

// The sums of floats have twins whose widest step uses AVX-512. The 16-bit floats take
// so many instructions that with AVX2 they cannot keep up with the caches. The others
// gain a little from moving a whole cache line at once.

import (
	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	zmmBytes = 64
	greater  = operand.U8(6)    // a predicate of VPCMPUW
	setAll   = operand.U8(0xff) // a truth table of VPTERNLOGD
)

var (
	// Constants, besides those of AVX2.
	allOnes, halfway, swapWords = reg.Z16, reg.Z17, reg.Z18
	lowWords, upperWords        = reg.K2, reg.K3 // the bytes of each float32

	chosen = reg.K1
)

// z returns the 512-bit register that y is the lower half of.
func z(y reg.VecPhysical) reg.VecPhysical { return y.AsZ().(reg.VecPhysical) }

// assembleAVX512 emits the twins.
func assembleAVX512(k kernels) []byte {
	a := newAVX2(k)
	a.swapTable = operand.NewDataAddr(operand.NewStaticSymbol("swapWords"), 0)
	a.StaticGlobal("swapWords")
	a.DataAttributes(attr.RODATA | attr.NOPTR)
	a.AppendDatum(operand.U64(0x05040706_01000302))
	a.AppendDatum(operand.U64(0x0d0c0f0e_09080b0a))
	return a.assemble()
}

// loadConstants512 loads what a step needs to produce the 16-bit float e.
func (a *avx2) loadConstants512(e element) {
	a.VPTERNLOGD(setAll, allOnes, allOnes, allOnes)
	if e.kind != bfloat {
		return
	}
	a.VPSLLW(operand.U8(15), allOnes, halfway)
	a.VBROADCASTI32X4(a.swapTable, swapWords)
	a.VPMOVB2M(z(a.loaded[highWords]), upperWords)
	a.KNOTQ(upperWords, lowWords)
}

// step512 is step for a sum of four vectors.
func (a *avx2) step512(e element, label string) {
	const n = 4
	a.eachSource(label, 1, func(first bool) {
		for i := range n {
			from, sums := at(address, i*zmmBytes), [2]operand.Op{z(acc[i]), z(acc[i+4])}
			switch {
			case e.widens():
				a.add16BitFloats(e, from, sums, first)
			case first:
				a.VMOVDQU64(from, sums[0])
			default:
				a.floatOps(e).add(from, sums[0], sums[0])
			}
		}
	})
	a.divide(e, label, func(instruction func(...operand.Op)) {
		for _, y := range acc[:n*e.lane().size/e.size] {
			instruction(z(scale), z(y), z(y))
		}
	})
	for i := range n {
		if e.widens() {
			a.finish512(e, acc[i], acc[i+4])
		} else {
			a.canonical(e, z(acc[i]))
		}
	}
	a.storeAll(label, 1, n, zmmBytes)
}

// add16BitFloats widens a vector into two sums if it is the first, and otherwise adds it.
func (a *avx2) add16BitFloats(e element, from operand.Mem, sums [2]operand.Op, first bool) {
	into := sums
	if !first {
		into = [2]operand.Op{z(tmp0), z(tmp1)}
	}
	if e.kind == bfloat {
		a.VMOVDQU64(from, z(input))
		a.VPSLLD(operand.U8(16), z(input), into[0])
		a.VPANDD(z(a.loaded[highWords]), z(input), into[1])
	} else {
		a.VCVTPH2PS(from, into[0])
		a.VCVTPH2PS(from.Offset(ymmBytes), into[1])
	}
	for k := 0; k < 2 && !first; k++ {
		a.VADDPS(into[k], sums[k], sums[k])
	}
}

// finish512 rounds the two accumulators of a vector into the first.
func (a *avx2) finish512(e element, first, second reg.VecPhysical) {
	x, tmp := z(first), z(tmp0)
	if e.kind == half {
		a.VCVTPS2PH(nearestEven, x, first)
		a.VCVTPS2PH(nearestEven, z(second), second)
		a.VINSERTI64X4(operand.U8(1), second, x, x)
	} else {
		// Gather the upper words in odd and the lower words in rest. Round up where
		// rest, with the upper word's last bit or-ed in, is past halfway. The CPU's own
		// VCVTNE2PS2BF16 would flush subnormals.
		odd, rest := z(second), tmp
		a.VMOVDQA64(x, rest)
		a.VPSHUFB(swapWords, odd, upperWords, rest)
		a.VPSHUFB(swapWords, x, lowWords, odd)
		a.VPTERNLOGD(operand.U8(0xf8), z(a.loaded[ones16]), odd, rest) // rest |= odd & ones16
		a.VPCMPUW(greater, halfway, rest, chosen)
		a.VPSUBW(allOnes, odd, chosen, odd)
		x = odd
	}
	a.VPANDD(z(a.loaded[abs16]), x, tmp)
	a.VPCMPUW(greater, z(a.loaded[repeat16(e.infinity())]), tmp, chosen)
	a.VPBLENDMW(allOnes, x, chosen, z(first))
}
