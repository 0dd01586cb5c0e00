//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"unsafe"

	"github.com/huddle/huddle/collective"
)

// An allocation is memory that C holds by its address.
type allocation struct {
	comm *collective.Comm
	mem  []byte
}

var allocations table[allocation]

func addAllocation(c *collective.Comm, mem []byte, err error) (C.uintptr_t, error) {
	if len(mem) == 0 {
		return 0, err
	}
	address := C.uintptr_t(uintptr(unsafe.Pointer(&mem[0])))
	allocations.put(address, &allocation{c, mem})
	return address, nil
}

//export goAlloc
func goAlloc(id C.uintptr_t, bytes C.size_t, out *C.uintptr_t) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		return result(out, func() (C.uintptr_t, error) {
			mem, err := collective.Alloc[byte](c, int(bytes))
			return addAllocation(c, mem, err)
		})
	})
}

//export goAllocShared
func goAllocShared(id C.uintptr_t, bytes C.size_t, out *C.uintptr_t) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		if out == nil {
			return refuse(c, "huddle_alloc_shared's pointer for the result is null")
		}
		return result(out, func() (C.uintptr_t, error) {
			ctx := pollerFor(0)
			defer ctx.release()
			mem, err := collective.AllocShared[byte](ctx, c, int(bytes))
			return addAllocation(c, mem, err)
		})
	})
}

//export goFree
func goFree(address C.uintptr_t) C.huddle_status {
	return answer(func() error {
		if address == 0 {
			return nil
		}
		// Once it is freed, another thread may be given the same address.
		a := allocations.take(address)
		if a == nil {
			return invalid("the memory is not from huddle_alloc or huddle_alloc_shared, or has been freed already")
		}
		err := collective.Free(a.comm, a.mem)
		if err != nil {
			allocations.put(address, a)
		}
		return err
	})
}
