//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/machine/buffer"
)

// An allocation is memory that C holds by its address.
type allocation struct {
	comm *collective.Comm
	mem  []byte
}

var allocations table[allocation]

func addAllocation(c *collective.Comm, mem []byte, out *C.uintptr_t) {
	if len(mem) > 0 {
		*out = C.uintptr_t(buffer.Address(mem))
		allocations.put(*out, &allocation{c, mem})
	}
}

//export goAlloc
func goAlloc(id C.uintptr_t, bytes C.size_t, out *C.uintptr_t) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		mem, err := collective.Alloc[byte](c, int(bytes))
		addAllocation(c, mem, out)
		return err
	})
}

//export goAllocShared
func goAllocShared(id C.uintptr_t, bytes C.size_t, out *C.uintptr_t) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		ctx := pollerFor(0)
		defer ctx.release()
		mem, err := collective.AllocShared[byte](ctx, c, int(bytes))
		addAllocation(c, mem, out)
		return err
	})
}

//export goFree
func goFree(address C.uintptr_t) C.huddle_status {
	return answer(func() error {
		if address == 0 {
			return nil
		}
		if a := allocations.take(address); a != nil {
			return collective.Free(a.comm, a.mem)
		}
		return invalid("the memory is not from huddle_alloc or huddle_alloc_shared, or has been freed already")
	})
}
