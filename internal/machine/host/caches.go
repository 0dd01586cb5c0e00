package host

import (
	"io/fs"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/cpuid/v2"
)

// Caches holds the sizes of the data caches that one core sees, in bytes.
type Caches struct{ L1, L2, L3 int }

// ReadCaches returns the cache sizes. Each is positive and no smaller than the
// one before: a machine without a third level has L3 equal to L2.
var ReadCaches = sync.OnceValue(func() Caches {
	c := cpuid.CPU.Cache
	return caches(system, Caches{L1: c.L1D, L2: c.L2, L3: c.L3})
})

// caches fills the gaps in what the CPU reported from sysfs, then from defaults.
func caches(sys fs.FS, c Caches) Caches {
	levels := map[string]*int{"1": &c.L1, "2": &c.L2, "3": &c.L3}
	dirs, _ := fs.Glob(sys, "sys/devices/system/cpu/cpu0/cache/index*")
	for _, dir := range dirs {
		size := levels[readText(sys, dir+"/level")]
		if size != nil && *size <= 0 && readText(sys, dir+"/type") != "Instruction" {
			kib, _ := strconv.Atoi(strings.TrimSuffix(readText(sys, dir+"/size"), "K"))
			*size = kib << 10
		}
	}
	if c.L1 <= 0 {
		c.L1 = 32 << 10
	}
	if c.L2 <= 0 {
		c.L2 = 512 << 10
		if c.L3 <= 0 {
			c.L3 = 8 << 20
		}
	}
	c.L2 = max(c.L2, c.L1)
	c.L3 = max(c.L3, c.L2)
	return c
}
