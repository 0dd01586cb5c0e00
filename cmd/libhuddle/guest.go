//go:build linux && cgo

package main

// #cgo LDFLAGS: -ldl -Wl,--wrap=pthread_create -Wl,--wrap=setenv
// #include <stdlib.h>
// #include "shim.h"
import "C"

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/huddle/huddle/internal/machine/kernel"
)

// goPrepareThread is a thread's first call into Go, which grows its stack for guard.
//
//export goPrepareThread
func goPrepareThread() { answer(func() error { return nil }) }

var refreshing sync.Mutex

// refreshEnvironment makes Go's copy of the environment equal to the host's, which may have
// changed since the library was loaded.
func refreshEnvironment() error {
	refreshing.Lock()
	defer refreshing.Unlock()
	stale := os.Environ()
	var length C.size_t
	text := C.copy_environment(&length)
	if text == nil {
		return errors.New("huddle: there is no memory to read the environment")
	}
	defer C.free(unsafe.Pointer(text))
	isSet := map[string]bool{}
	for entry := range strings.SplitSeq(C.GoStringN(text, C.int(length)), "\x00") {
		if name, value, ok := strings.Cut(entry, "="); ok && !isSet[name] {
			isSet[name] = true
			_ = os.Setenv(name, value) // It fails only on an empty name.
		}
	}
	for _, entry := range stale {
		if name, _, _ := strings.Cut(entry, "="); !isSet[name] {
			_ = os.Unsetenv(name) // It never fails on Linux.
		}
	}

	levels, wanted := kernel.Levels(), strings.ToLower(strings.TrimSpace(os.Getenv("HUDDLE_SIMD")))
	kernel.SetLevel(levels[max(slices.Index(levels, wanted), 0)])
	return nil
}
