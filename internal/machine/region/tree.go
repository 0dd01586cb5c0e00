package region

import (
	"cmp"
	"weak"
)

// A node is a treap of regions: a search tree by address, and a heap by a random priority,
// which keeps it shallow. A node never changes. Each change copies the nodes on its path, so
// a call can search the tree without a lock, and writes to no shared cache line.
type node struct {
	start, end  uint64
	priority    uint64
	region      *Region
	alive       weak.Pointer[byte] // in place of a region, for one of heapWindows
	left, right *node
}

// find returns the node that holds an address, or nil.
func (n *node) find(at uint64) *node {
	for n != nil && (at < n.start || at >= n.end) {
		if at < n.start {
			n = n.left
		} else {
			n = n.right
		}
	}
	return n
}

// replace returns n with leaf, which may be nil, in place of any node that starts at an address.
func (n *node) replace(at uint64, leaf *node) *node {
	below, rest := n.split(at)
	_, above := rest.split(at + 1)
	return join(join(below, leaf), above)
}

// split returns the nodes that start below an address, and the rest.
func (n *node) split(at uint64) (below, rest *node) {
	if n == nil {
		return nil, nil
	}
	top := *n
	if n.start < at {
		top.right, rest = n.right.split(at)
		return &top, rest
	}
	below, top.left = n.left.split(at)
	return below, &top
}

// join undoes split.
func join(below, rest *node) *node {
	if below == nil || rest == nil {
		return cmp.Or(below, rest)
	}
	var top node
	if below.priority > rest.priority {
		top = *below
		top.right = join(below.right, rest)
	} else {
		top = *rest
		top.left = join(below, rest.left)
	}
	return &top
}
