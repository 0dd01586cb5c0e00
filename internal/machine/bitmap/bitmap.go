// Package bitmap packs sets of small numbers, such as ranks or CPUs, into bytes.
package bitmap

// Of returns the shortest bitmap that has the numbers, none of which is negative.
func Of(numbers []int) (b []byte) {
	for _, n := range numbers {
		for len(b) <= n/8 {
			b = append(b, 0)
		}
		b[n/8] |= 1 << (n % 8)
	}
	return b
}

// Numbers returns those in a bitmap, ascending.
func Numbers(b []byte) (numbers []int) {
	for n := range 8 * len(b) {
		if b[n/8]>>(n%8)&1 == 1 {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
