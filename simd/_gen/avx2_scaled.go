package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// conversion emits a kernel whose offsets count elements. A step is four vectors of
// the lane type, one vector, or one element.
func (a *avx2) conversion(c conversion) {
	a.function(c.symbol(), "func(dsts, srcs []*byte, off, end int, scale float64)")
	a.enterDefaultMode()
	a.loadArrays()
	var patterns []uint64
	if c.lane() == float64s && c.dst.widens() {
		patterns = append(patterns, dropped)
	}
	if c.dst.kind == bfloat {
		patterns = append(patterns, ones32, belowHalf)
	}
	a.loadConstants(patterns...)

	x := scale.AsX()
	a.VBROADCASTSD(must(a.Param("scale").Resolve()).Addr, scale)
	if c.lane() == float32s {
		a.VCVTSD2SS(x, x, x)
		a.VBROADCASTSS(x, sized(scale, a.vector))
	}
	size := c.lane().size
	a.loops([]int{4 * a.vector / size, ymmBytes / size, 1}, func(label string, elements int) { a.scaledStep(c, label, elements) })
}

func (a *avx2) scaledStep(c conversion, label string, elements int) {
	f := a.floatOps(c.lane())
	lanes := min(elements, a.vector/c.lane().size) // in use in each vector
	n, width := elements/lanes, lanes*c.lane().size
	a.eachSource(label, c.src.size, func(first bool) {
		for i := range n {
			var from operand.Op = at(address, i*lanes*c.src.size)
			if lanes == 1 {
				from = a.loadPart(c.src.size)
			}
			sum := sized(acc[i], width)
			if !first {
				f.add(a.toLanes(c, from, sized(tmp0, width)), sum, sum)
			} else if from = a.toLanes(c, from, sum); from != sum {
				a.VMOVDQU(from, sum)
			}
		}
	})
	for i := range n {
		sum := sized(acc[i], width)
		f.mul(sized(scale, width), sum, sum)
		a.fromLanes(c, sum)
	}
	a.storeAll(label, c.dst.size, n, lanes*c.dst.size)
}

// toLanes returns from as a vector of the lane type: itself, or converted into y.
func (a *avx2) toLanes(c conversion, from operand.Op, y reg.VecPhysical) operand.Op {
	if c.src == c.lane() {
		return from
	}
	if !operand.IsMem(from) {
		from = input.AsX()
	}
	var singles operand.Op = y
	if c.lane() == float64s {
		singles = y.AsX()
	}
	switch c.src.kind {
	case half:
		a.VCVTPH2PS(from, singles)
	case bfloat:
		a.VPMOVZXWD(from, singles)
		a.VPSLLD(operand.U8(16), singles, singles)
	default:
		singles = from
	}
	if c.lane() == float64s {
		a.VCVTPS2PD(singles, y)
	}
	return y
}

// fromLanes rounds y to the destination's type, and packs it at the start of y.
func (a *avx2) fromLanes(c conversion, y reg.VecPhysical) {
	if c.lane() == float64s && c.dst != float64s {
		if c.dst.widens() { // round to odd, so as not to round twice
			a.VPAND(a.loaded[dropped], y, tmp0)
			a.VPADDQ(a.loaded[dropped], tmp0, tmp0)
			a.VPOR(tmp0, y, y)
			a.VPANDN(y, a.loaded[dropped], y)
		}
		a.VCVTPD2PSY(y, y.AsX())
	}
	switch c.dst {
	case float16s:
		a.canonical(float32s, y)
		a.VCVTPS2PH(nearestEven, y, y.AsX())
	case bfloat16s:
		a.VCMPPS(unordered, y, y, tmp0)
		a.VPSRLD(operand.U8(16), y, tmp1)
		a.VPAND(a.loaded[ones32], tmp1, tmp1)
		a.VPADDD(a.loaded[belowHalf], y, y)
		a.VPADDD(tmp1, y, y)
		a.VPOR(tmp0, y, y)
		a.VPSRLD(operand.U8(16), y, y)
		a.VEXTRACTI128(operand.U8(1), y, tmp0.AsX())
		a.VPACKUSDW(tmp0.AsX(), y.AsX(), y.AsX())
	default:
		a.canonical(c.dst, y)
	}
}
