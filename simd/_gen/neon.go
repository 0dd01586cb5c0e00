package main

import (
	"bytes"
	"fmt"
	"math/bits"
	"strings"
)

// General registers:
//
//	R0, R1  the list of destinations, and its end
//	R2, R3  the list of sources, and its end
//	R4, R5  the offset, and what is left after it
//	R6      walks a list of pointers
//	R7      the current pointer plus the offset
//	R8      the divisor
//	R10     scratch
//	R11     the caller's FPCR
//
// Vector i of a step is read into vInput+i. It accumulates in Vi, and in
// vUpper+i too if it widens.
const (
	vUpper    = 4
	vInput    = 16
	vTmp0     = 24
	vTmp1     = 25
	vOnes     = 28
	vAbs      = 29
	vInfinity = 30
	vScale    = 31

	neonBytes = 16
)

// neon emits arm64 assembly. This file has the loops; neon_math.go has the
// arithmetic inside them.
type neon struct{ bytes.Buffer }

func assembleNEON(k kernels) []byte {
	n := &neon{}
	n.WriteString(header + "#include \"textflag.h\"\n")
	for _, r := range k.reductions {
		n.reduction(r)
	}
	for _, c := range k.conversions {
		n.conversion(c)
	}
	return n.Bytes()
}

func (n *neon) emit(format string, args ...any) { fmt.Fprintf(n, "\t"+format+"\n", args...) }

func (n *neon) label(name string) { fmt.Fprintf(n, "%s:\n", name) }

// vectors returns the assembler's list of count registers from first on.
func vectors(first, count int) string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("V%d.B16", first+i)
	}
	return "[" + strings.Join(names, ", ") + "]"
}

// load reads that many bytes at R7, a power of two, into register first and on. It
// clears the rest of a register that they do not fill, and may advance R7.
func (n *neon) load(first, bytes int) {
	switch {
	case bytes < 4:
		n.emit("MOV%sU (R7), R10", laneName(bytes))
		n.emit("FMOVS R10, F%d", first)
	case bytes < neonBytes:
		n.emit("FMOV%s (R7), F%d", laneName(bytes), first)
	}
	for i, count := 0, bytes/neonBytes; i < count; i += 4 {
		k := min(4, count-i)
		n.emit("VLD1.P %d(R7), %s", k*neonBytes, vectors(first+i, k))
	}
}

// store is the reverse of load.
func (n *neon) store(first, bytes int) {
	if bytes < neonBytes {
		n.emit("VST1 V%d.%s[0], (R7)", first, laneName(bytes))
	}
	for i, count := 0, bytes/neonBytes; i < count; i += 4 {
		k := min(4, count-i)
		n.emit("VST1.P %s, %d(R7)", vectors(first+i, k), k*neonBytes)
	}
}

func laneName(bytes int) string { return map[int]string{1: "B", 2: "H", 4: "S", 8: "D"}[bytes] }

// function emits a kernel that produces e, around body. Its arithmetic is IEEE 754's, whatever
// C code has done to this thread. It writes FPCR only if it must, because that is slow.
func (n *neon) function(name, params string, e element, body func()) {
	fmt.Fprintf(n, "\n// func %s%s\nTEXT ·%[1]s(SB), NOSPLIT, $0-72\n", name, params)
	n.emit("MOVD dsts_base+0(FP), R0")
	n.emit("MOVD dsts_len+8(FP), R1")
	n.emit("ADD R1<<3, R0, R1")
	n.emit("MOVD srcs_base+24(FP), R2")
	n.emit("MOVD srcs_len+32(FP), R3")
	n.emit("ADD R3<<3, R2, R3")
	n.emit("MOVD off+48(FP), R4")
	n.emit("MOVD end+56(FP), R5")
	n.loadConstants(e)
	if e.isFloat() {
		n.emit("MRS FPCR, R11")
		n.emit("CBZ R11, 2(PC)")
		n.emit("MSR ZR, FPCR")
	}
	body()
	if e.isFloat() {
		n.emit("CBZ R11, 2(PC)")
		n.emit("MSR R11, FPCR")
	}
	n.emit("RET")
}

func (n *neon) reduction(r reduction) {
	n.function(r.symbol(), reduceParams, r.element, func() {
		if r.divides() {
			n.loadScale(r.lane())
		}
		n.loops(r.steps(neonBytes), func(label string, bytes int) { n.step(r, label, bytes) })
	})
}

// loops takes R4 up to R5 in steps of each width in turn.
func (n *neon) loops(widths []int, step func(label string, width int)) {
	n.emit("SUB R4, R5")
	for _, width := range widths {
		loop := fmt.Sprint("by", width)
		n.emit("CMP $%d, R5", width)
		n.emit("BLT %sDone", loop)
		n.label(loop)
		step(loop, width)
		n.emit("ADD $%d, R4", width)
		n.emit("SUB $%d, R5", width)
		n.emit("CMP $%d, R5", width)
		n.emit("BGE %s", loop)
		n.label(loop + "Done")
	}
}

// next points R7 at the next array of a list, whose offset counts units of size bytes.
func (n *neon) next(size int) {
	n.emit("MOVD.P 8(R6), R7")
	n.emit("ADD R4<<%d, R7", bits.TrailingZeros(uint(size)))
}

// eachSource calls read to emit the code for the first source, and for the others.
func (n *neon) eachSource(label string, size int, read func(first bool)) {
	n.emit("MOVD R2, R6")
	n.next(size)
	read(true)
	n.emit("CMP R3, R6")
	n.emit("BEQ %sFinish", label)
	n.label(label + "Fold")
	n.next(size)
	read(false)
	n.emit("CMP R3, R6")
	n.emit("BNE %sFold", label)
	n.label(label + "Finish")
}

// storeAll writes that many bytes, from register first on, to every destination.
func (n *neon) storeAll(label string, size, first, bytes int) {
	n.emit("MOVD R0, R6")
	n.label(label + "Store")
	n.next(size)
	n.store(first, bytes)
	n.emit("CMP R1, R6")
	n.emit("BNE %sStore", label)
}

// step folds that many bytes of every source and only then stores them to every
// destination.
func (n *neon) step(r reduction, label string, bytes int) {
	count := max(bytes/neonBytes, 1)
	n.eachSource(label, 1, func(first bool) {
		if first && !r.widens() {
			n.load(0, bytes)
			return
		}
		n.load(vInput, bytes)
		for i := range count {
			if first {
				n.widen(r.element, i, vUpper+i, vInput+i)
			} else {
				n.fold(r, i)
			}
		}
	})
	if r.divides() {
		n.divide(r.element, label, count)
	}
	for i := range count {
		n.finish(r.element, i)
	}
	n.storeAll(label, 1, 0, bytes)
}

// branchOnDivisor jumps to one if the divisor is 1, to inexact if it is not a
// power of two, and otherwise falls through.
func (n *neon) branchOnDivisor(one, inexact string) {
	n.emit("SUBS $1, R8, R10")
	n.emit("BEQ %s", one)
	n.emit("TST R8, R10")
	n.emit("BNE %s", inexact)
}

// loadScale fills vScale with the divisor, or with its reciprocal if that is exact.
func (n *neon) loadScale(lane element) {
	precision := laneName(lane.size)
	n.emit("MOVD by+64(FP), R8")
	n.emit("SCVTF%s R8, F%d", precision, vScale)
	n.branchOnDivisor("scaleReady", "scaleReady")
	n.emit("FMOV%s $1.0, F%d", precision, vTmp0)
	n.emit("FDIV%s F%d, F%d, F%[2]d", precision, vScale, vTmp0)
	n.label("scaleReady")
	n.spreadScale(lane)
}

// spreadScale copies the first lane of vScale to the others.
func (n *neon) spreadScale(lane element) {
	n.emit("VDUP V%d.%s[0], V%[1]d.%[2]s%d", vScale, laneName(lane.size), neonBytes/lane.size)
}

func (n *neon) divide(e element, label string, count int) {
	apply := func(mnemonic string) {
		for i := range count {
			n.binary(mnemonic, e.lane().size, i, i, vScale)
			if e.widens() {
				n.binary(mnemonic, e.lane().size, vUpper+i, vUpper+i, vScale)
			}
		}
	}
	n.branchOnDivisor(label+"Round", label+"Divide")
	apply("fmul")
	n.emit("B %sRound", label)
	n.label(label + "Divide")
	apply("fdiv")
	n.label(label + "Round")
}
