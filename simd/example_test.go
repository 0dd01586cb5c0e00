package simd_test

import (
	"fmt"
	"log"

	"github.com/huddle/huddle/simd"
)

func ExampleReduce() {
	a := []float32{1, 2, 3}
	b := []float32{10, 20, 30}
	c := []float32{100, 200, 300}
	if err := simd.Reduce(simd.Mean, a, a, b, c); err != nil {
		log.Fatal(err)
	}
	fmt.Println(a)
	// Output: [37 74 111]
}

// In bfloat16, 256 + 1 is 256. Reduce rounds only at the end, so the ones count.
func ExampleReduce_bfloat16() {
	big := []simd.BFloat16{simd.NewBFloat16(256)}
	one := []simd.BFloat16{simd.NewBFloat16(1)}
	sum := make([]simd.BFloat16, 1)
	if err := simd.Reduce(simd.Sum, sum, big, one, one, one, one); err != nil {
		log.Fatal(err)
	}
	fmt.Println(sum[0])
	// Output: 260
}

func ExampleConvert() {
	half := make([]simd.Float16, 3)
	if err := simd.Convert(half, []float64{0.5, 2049, 1e6}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(half[0].Float32(), half[1].Float32(), half[2].Float32())
	// Output: 0.5 2048 +Inf
}

func ExampleAsBFloat16() {
	bits := []uint16{0x3f80, 0x4000}
	view := simd.AsBFloat16(bits)
	view[1] = simd.NewBFloat16(-2)
	fmt.Printf("%v %#x\n", view[0].Float32(), bits[1])
	// Output: 1 0xc000
}

func ExampleParseOp() {
	op, err := simd.ParseOp("AVG")
	fmt.Println(op, err)
	// Output: mean <nil>
}
