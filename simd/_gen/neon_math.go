package main

// Operands are in Arm's order: the destination comes first.

func (n *neon) loadConstants(e element) {
	if e.kind != bfloat {
		return
	}
	for _, c := range []struct {
		register int
		value    uint16
	}{{vOnes, 1}, {vAbs, 0x7fff}, {vInfinity, e.infinity()}} {
		n.emit("MOVD $%#x, R10", c.value)
		n.emit("VDUP R10, V%d.H8", c.register)
	}
}

// widen converts the 16-bit floats in from to float32.
func (n *neon) widen(e element, lower, upper, from int) {
	mnemonic := "fcvtl"
	if e.kind == bfloat {
		mnemonic = "shll"
	}
	n.lengthen(mnemonic, 2, lower, upper, from)
}

// start sets the accumulators of vector i from the first source.
func (n *neon) start(r reduction, i int) {
	if r.widens() {
		n.widen(r.element, i, vUpper+i, vInput+i)
		return
	}
	n.emit("VMOV V%d.B16, V%d.B16", vInput+i, i)
}

// fold combines a later source into the accumulators of vector i. FMIN and FMAX
// already treat NaN and zeros as Go does.
func (n *neon) fold(r reduction, i int) {
	mnemonics := map[operator]struct{ signed, unsigned, float string }{
		opSum:     {"add", "add", "fadd"},
		opProduct: {"mul", "mul", "fmul"},
		opMin:     {"smin", "umin", "fmin"},
		opMax:     {"smax", "umax", "fmax"},
		opAnd:     {signed: "and"},
		opOr:      {signed: "orr"},
		opXor:     {signed: "eor"},
	}[r.op]
	from := vInput + i
	switch {
	case r.widens():
		n.widen(r.element, vTmp0, vTmp1, from)
		n.binary(mnemonics.float, 4, i, i, vTmp0)
		n.binary(mnemonics.float, 4, vUpper+i, vUpper+i, vTmp1)
	case r.isFloat():
		n.binary(mnemonics.float, r.size, i, i, from)
	case r.size == 8 && (r.op == opMin || r.op == opMax):
		n.binary(map[kind]string{signed: "cmgt", unsigned: "cmhi"}[r.kind], 8, vTmp0, i, from)
		n.binary(map[operator]string{opMin: "bit", opMax: "bif"}[r.op], 1, i, from, vTmp0)
	case r.kind == signed:
		n.binary(mnemonics.signed, r.size, i, i, from)
	default:
		n.binary(mnemonics.unsigned, r.size, i, i, from)
	}
}

// finish leaves the bytes to store for vector i in Vi.
func (n *neon) finish(e element, i int) {
	upper := vUpper + i
	switch e.kind {
	case ieee:
		n.canonical(e.size, i)
	case half:
		n.canonical(4, i)
		n.canonical(4, upper)
		n.shorten("fcvtn", 2, i, i, upper)
	case bfloat: // rounds as on amd64
		rest, nans := vTmp1, vTmp0
		n.binary("uzp1", 2, rest, i, upper)
		n.binary("uzp2", 2, i, i, upper)
		n.binary("and", 1, nans, i, vAbs)
		n.binary("cmgt", 2, nans, nans, vInfinity)
		n.binary("bic", 1, upper, vOnes, i)
		n.binary("uqsub", 2, rest, rest, upper)
		n.emit("VUSRA $15, V%d.H8, V%d.H8", rest, i)
		n.binary("orr", 1, i, i, nans)
	}
}

// canonical sets every bit of each NaN in x.
func (n *neon) canonical(size, x int) {
	n.binary("fcmeq", size, vTmp0, x, x)
	n.binary("orn", 1, x, x, vTmp0)
}

// loadAsFloat32 reads eight elements at pointer into V0 and vUpper.
func (n *neon) loadAsFloat32(c conversion, pointer string) {
	switch c.src {
	case float32s:
		n.load(pointer, 0, 1)
		n.load(pointer, vUpper, 1)
	case float64s:
		mnemonic := "fcvtn"
		if c.dst.widens() {
			mnemonic = "fcvtxn" // rounds to odd, so as not to round twice
		}
		n.load(pointer, vInput, 4)
		n.shorten(mnemonic, 4, 0, vInput, vInput+1)
		n.shorten(mnemonic, 4, vUpper, vInput+2, vInput+3)
	default:
		n.load(pointer, vInput, 1)
		n.widen(c.src, 0, vUpper, vInput)
	}
}

// storeFromFloat32 writes V0 and vUpper as eight elements at pointer.
func (n *neon) storeFromFloat32(e element, pointer string) {
	if e.widens() {
		if e.kind == bfloat { // finish looks for NaNs only in the upper word
			n.canonical(4, 0)
			n.canonical(4, vUpper)
		}
		n.finish(e, 0)
		n.store(pointer, 0, 1)
		return
	}
	for _, x := range []int{0, vUpper} {
		if e == float32s {
			n.canonical(4, x)
			n.store(pointer, x, 1)
			continue
		}
		n.lengthen("fcvtl", 4, vInput, vInput+1, x)
		n.canonical(8, vInput)
		n.canonical(8, vInput+1)
		n.store(pointer, vInput, 2)
	}
}
