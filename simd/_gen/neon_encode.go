package main

// Go's assembler lacks most vector arithmetic, so this file encodes it as WORDs.
// Each carries its text in GNU syntax, which a test compares with a disassembly.

import (
	"fmt"
	"math/bits"
	"strings"
)

// opcodes holds each instruction with its register and size fields zero.
var opcodes = map[string]uint32{
	"add": 0x4e208400, "mul": 0x4e209c00, "uqsub": 0x6e202c00,
	"smin": 0x4e206c00, "smax": 0x4e206400, "umin": 0x6e206c00, "umax": 0x6e206400,
	"cmgt": 0x4e203400, "cmhi": 0x6e203400, "uzp1": 0x4e001800, "uzp2": 0x4e005800,

	// These work on bytes only.
	"and": 0x4e201c00, "bic": 0x4e601c00, "orr": 0x4ea01c00, "orn": 0x4ee01c00,
	"eor": 0x6e201c00, "bit": 0x6ea01c00, "bif": 0x6ee01c00,

	"fadd": 0x4e20d400, "fmul": 0x6e20dc00, "fdiv": 0x6e20fc00,
	"fmin": 0x4ea0f400, "fmax": 0x4e20f400, "fcmeq": 0x4e20e400,

	// These change the width of a lane.
	"shll": 0x2e213800, "fcvtl": 0x0e217800, "fcvtn": 0x0e216800, "fcvtxn": 0x2e216800,
}

const upperHalf = 1 << 30 // selects the form whose mnemonic ends in 2

// arrangement names a vector register that holds total bytes in lanes of size.
func arrangement(register, total, size int) string {
	return fmt.Sprintf("v%d.%d%c", register, total/size, "bhsd"[bits.TrailingZeros(uint(size))])
}

// opcode returns the instruction for lanes of size bytes. Floating-point ones
// count sizes from smallestFloat, the others from one byte.
func opcode(mnemonic string, size, smallestFloat int) uint32 {
	code, ok := opcodes[mnemonic]
	if !ok {
		panic("no opcode for " + mnemonic + "; add it to opcodes")
	}
	if strings.HasPrefix(mnemonic, "f") {
		size /= smallestFloat
	}
	return code | uint32(bits.TrailingZeros(uint(size)))<<22
}

func (n *neon) word(code uint32, mnemonic string, operands ...string) {
	n.emit("WORD $0x%08x // %s %s", code, mnemonic, strings.Join(operands, ", "))
}

// binary emits dst = x op y on lanes of size bytes.
func (n *neon) binary(mnemonic string, size, dst, x, y int) {
	n.word(opcode(mnemonic, size, 4)|uint32(y<<16|x<<5|dst), mnemonic,
		arrangement(dst, 16, size), arrangement(x, 16, size), arrangement(y, 16, size))
}

// lengthen doubles the lanes of from, which have size bytes, into two registers.
func (n *neon) lengthen(mnemonic string, size, lower, upper, from int) {
	code := opcode(mnemonic, size, 2) | uint32(from<<5)
	shift := ""
	if mnemonic == "shll" {
		shift = fmt.Sprint(", #", 8*size)
	}
	n.word(code|uint32(lower), mnemonic, arrangement(lower, 16, 2*size), arrangement(from, 8, size)+shift)
	n.word(code|upperHalf|uint32(upper), mnemonic+"2", arrangement(upper, 16, 2*size), arrangement(from, 16, size)+shift)
}

// shorten halves the lanes of two registers into dst, whose lanes have size bytes.
func (n *neon) shorten(mnemonic string, size, dst, lower, upper int) {
	code := opcode(mnemonic, size, 2) | uint32(dst)
	n.word(code|uint32(lower<<5), mnemonic, arrangement(dst, 8, size), arrangement(lower, 16, 2*size))
	n.word(code|upperHalf|uint32(upper<<5), mnemonic+"2", arrangement(dst, 16, size), arrangement(upper, 16, 2*size))
}
