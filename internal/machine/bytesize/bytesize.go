// Package bytesize reads and writes sizes as people do.
package bytesize

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Parse reads a size such as 4096, 64k, 1.5M or "16 MiB". Every unit is a power
// of 1024, in any letter case.
func Parse(text string) (int64, error) {
	s := strings.ToLower(strings.TrimSpace(text))
	number := strings.TrimRight(s, "kmgtib ")
	unit := strings.TrimSpace(s[len(number):])
	power := slices.IndexFunc([]string{"", "k", "m", "g", "t"}, func(prefix string) bool {
		return unit == prefix || unit == prefix+"b" || prefix != "" && unit == prefix+"ib"
	})
	v, err := strconv.ParseFloat(number, 64)
	if v = math.Ldexp(v, 10*power); err != nil || power < 0 || !(v >= 0 && v < 1<<62) {
		return 0, fmt.Errorf("%q is not a size such as 4096, 64k or 16MiB", text)
	}
	return int64(v), nil
}

// Format writes a size for people: "512 B", "4 KiB", "1.5 GiB".
func Format(n int64) string {
	if -1024 < n && n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, units := float64(n)/1024, "KMGTPE"
	for size >= 1023.95 || size <= -1023.95 { // would round to 1024
		size, units = size/1024, units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + units[:1] + "iB"
}
