package main

import (
	"slices"
	"strings"
)

type kind int

const (
	signed kind = iota
	unsigned
	ieee   // float32 and float64
	half   // float16
	bfloat // bfloat16
)

// An element is a type of package kernel, under the name it has there.
type element struct {
	name string
	kind kind
	size int
}

var (
	int8s   = element{"Int8", signed, 1}
	int16s  = element{"Int16", signed, 2}
	int32s  = element{"Int32", signed, 4}
	int64s  = element{"Int64", signed, 8}
	uint8s  = element{"Uint8", unsigned, 1}
	uint16s = element{"Uint16", unsigned, 2}
	uint32s = element{"Uint32", unsigned, 4}
	uint64s = element{"Uint64", unsigned, 8}

	float16s  = element{"Float16", half, 2}
	bfloat16s = element{"BFloat16", bfloat, 2}
	float32s  = element{"Float32", ieee, 4}
	float64s  = element{"Float64", ieee, 8}

	integers = []element{int8s, int16s, int32s, int64s, uint8s, uint16s, uint32s, uint64s}
	floats   = []element{float16s, bfloat16s, float32s, float64s}
)

func (e element) isFloat() bool { return e.kind >= ieee }

// widens reports whether the element is computed on as float32, so that one
// vector of it needs two accumulators.
func (e element) widens() bool { return e.kind == half || e.kind == bfloat }

// lane returns the element that arithmetic on e is done in.
func (e element) lane() element {
	if e.widens() {
		return float32s
	}
	return e
}

// infinity returns the bits of +Inf in a 16-bit float.
func (e element) infinity() uint16 {
	if e.kind == half {
		return 0x7c00
	}
	return 0x7f80
}

// An operator is an Op of package kernel. Mean is Sum with a divisor.
type operator string

const (
	opSum     operator = "Sum"
	opProduct operator = "Product"
	opMin     operator = "Min"
	opMax     operator = "Max"
	opAnd     operator = "And"
	opOr      operator = "Or"
	opXor     operator = "Xor"
)

// A reduction is one kernel, compiled for its element.
type reduction struct {
	element
	op     operator
	serves []element // every type whose result has the same bits
}

// reductions is the table that both instruction sets are generated from.
func reductions() []reduction {
	var all []reduction
	add := func(op operator, serves ...element) { all = append(all, reduction{serves[0], op, serves}) }
	for _, op := range []operator{opSum, opProduct, opMin, opMax} {
		for _, e := range floats {
			add(op, e)
		}
	}
	for _, op := range []operator{opSum, opProduct} {
		add(op, int8s, uint8s)
		add(op, int16s, uint16s)
		add(op, int32s, uint32s)
		add(op, int64s, uint64s)
	}
	for _, e := range integers {
		add(opMin, e)
		add(opMax, e)
	}
	for _, op := range []operator{opAnd, opOr, opXor} {
		add(op, integers...)
	}
	return all
}

func (r reduction) bitwise() bool { return r.op == opAnd || r.op == opOr || r.op == opXor }

// divides reports whether the kernel obeys its argument by.
func (r reduction) divides() bool { return r.op == opSum && r.isFloat() }

func (r reduction) symbol() string {
	if r.bitwise() {
		return strings.ToLower(string(r.op)) + "Bits"
	}
	return strings.ToLower(string(r.op)) + r.name
}

// steps returns the bytes in a step of each of the kernel's loops, given those in
// a vector. Each loop takes what the one before it left, so no step touches a byte
// outside the arrays, or a byte twice.
func (r reduction) steps(vector int) []int {
	unroll := 4
	if r.op == opSum && r.kind == ieee {
		unroll = 8
	}
	return slices.Compact([]int{unroll * vector, vector, 8, r.size})
}

// A conversion is a kernel that sums arrays of one type, scales the sum and rounds
// it into another type, or the same.
type conversion struct{ dst, src element }

func conversions() []conversion {
	var all []conversion
	for _, dst := range floats {
		for _, src := range floats {
			all = append(all, conversion{dst, src})
		}
	}
	return all
}

// lane returns the element that the arithmetic is done in.
func (c conversion) lane() element {
	if c.dst == float64s || c.src == float64s {
		return float64s
	}
	return float32s
}

func (c conversion) symbol() string { return strings.ToLower(c.src.name) + "To" + c.dst.name }

// repeat16 fills 64 bits with copies of x.
func repeat16(x uint16) uint64 { return uint64(x) * 0x0001_0001_0001_0001 }

// kernels is what one level has.
type kernels struct {
	level             string
	suffix            string // of their names
	vector            int    // bytes
	reductions, woven []reduction
	conversions       []conversion
}

func keep[T any](all []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(all, func(x T) bool { return !wanted(x) })
}

// avx2Kernels weaves the sums of floats, which are what training spends its time on.
func avx2Kernels() kernels {
	return kernels{"avx2", "", ymmBytes, reductions(), keep(reductions(), reduction.divides), conversions()}
}

// avx512Kernels has the sums of floats, and the scaled sums of 16-bit floats into float32.
func avx512Kernels() kernels {
	sums := keep(reductions(), reduction.divides)
	widening := keep(conversions(), func(c conversion) bool { return c.src.widens() && c.dst == float32s })
	return kernels{"avx512", "AVX512", zmmBytes, sums, sums, widening}
}

// neonKernels leaves out the 64-bit product: NEON has no such multiply, and
// building it from 32-bit ones takes more instructions than two scalar MULs.
func neonKernels() kernels {
	most := keep(reductions(), func(r reduction) bool { return r.op != opProduct || r.element != int64s })
	return kernels{"neon", "", neonBytes, most, nil, conversions()}
}
