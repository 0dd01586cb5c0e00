package main

// conversion emits a kernel whose offsets count elements. A step is eight vectors of
// the lane type, or one element.
func (n *neon) conversion(c conversion) {
	n.function(c.symbol(), scaledParams, c.dst, func() {
		n.emit("FMOVD scale+64(FP), F%d", vScale)
		if c.lane() == float32s {
			n.emit("FCVTDS F%d, F%[1]d", vScale)
		}
		n.spreadScale(c.lane())
		n.loops([]int{8 * neonBytes / c.lane().size, 1}, func(label string, elements int) { n.scaledStep(c, label, elements) })
	})
}

// scaledStep accumulates in V0 and on, in the order of the elements.
func (n *neon) scaledStep(c conversion, label string, elements int) {
	lane := c.lane().size
	count := func(size int) int { return max(elements*size/neonBytes, 1) } // of registers
	n.eachSource(label, c.src.size, func(first bool) {
		v := vInput
		if first {
			v = 0
		}
		n.load(v, elements*c.src.size)
		// Each register becomes two, so the last goes first. The first needs a copy.
		for e := c.src; e.size < lane; e = wider(e) {
			for i := count(e.size) - 1; i > 0; i-- {
				n.widen(e, v+2*i, v+2*i+1, v+i)
			}
			n.emit("VMOV V%d.B16, V%d.B16", v, vTmp0)
			n.widen(e, v, v+1, vTmp0)
		}
		for i := 0; i < count(lane) && !first; i++ {
			n.binary("fadd", lane, i, i, v+i)
		}
	})
	for i := range count(lane) {
		n.binary("fmul", lane, i, i, vScale)
	}

	if lane == 8 && c.dst != float64s {
		mnemonic := "fcvtn"
		if c.dst.widens() {
			mnemonic = "fcvtxn" // rounds to odd, so as not to round twice
		}
		for i := range count(4) {
			n.shorten(mnemonic, 4, i, 2*i, 2*i+1)
		}
	}
	for i := range count(c.dst.lane().size) {
		n.canonical(c.dst.lane().size, i)
	}
	for i := 0; i < count(2) && c.dst.widens(); i++ {
		n.narrow(c.dst, i, 2*i, 2*i+1)
	}
	n.storeAll(label, c.dst.size, 0, elements*c.dst.size)
}

// wider returns the float that is twice the size of e.
func wider(e element) element {
	if e.widens() {
		return float32s
	}
	return float64s
}
