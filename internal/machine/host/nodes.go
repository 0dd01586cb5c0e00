package host

import (
	"fmt"
	"io/fs"
	"sync"
)

// NUMA reports whether the machine has CPUs on more than one NUMA node.
func NUMA() bool { return len(readNodes()) > 0 }

// readNodes returns the node of each CPU that is not on node 0.
var readNodes = sync.OnceValue(func() map[int]int { return nodesOfCPUs(system) })

func nodesOfCPUs(sys fs.FS) map[int]int {
	nodes := map[int]int{}
	paths, _ := fs.Glob(sys, "sys/devices/system/node/node[1-9]*/cpu[0-9]*")
	for _, path := range paths {
		var node, cpu int
		if _, err := fmt.Sscanf(path, "sys/devices/system/node/node%d/cpu%d", &node, &cpu); err == nil {
			nodes[cpu] = node
		}
	}
	return nodes
}
