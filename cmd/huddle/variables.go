package main

import (
	"fmt"
	"slices"
	"strings"
)

// variables are those that huddle reads or sets. They lack their prefix, or the
// API check would go on finding one here after the library had dropped it.
var variables = []string{"CHUNK", "COPY", "DIR", "INLINE", "JOINED", "MARK", "MIN", "NAME", "OVERCOMMIT", "RANK", "RECIPE", "REPLACE_GLOO", "RESTART", "SIMD", "SIZE", "STORE", "TIMEOUT", "TRACE"}

// simdLevels are those of every machine: one setting may serve unlike hosts.
var simdLevels = []string{"avx512", "avx2", "neon", "generic"}

// ignoredVariables returns a warning for each entry of env that seems meant for
// huddle but has no effect.
func ignoredVariables(env []string) (warnings []string) {
	for _, entry := range slices.Sorted(slices.Values(env)) {
		name, value, _ := strings.Cut(entry, "=")
		short, ours := strings.CutPrefix(name, "HUDDLE_")
		word := strings.ToLower(strings.TrimSpace(value))
		switch {
		case !ours, word == "", strings.HasPrefix(short, "TEST_"):
		case !slices.Contains(variables, short):
			warnings = append(warnings, name+" is not a variable that huddle knows, and is ignored; check its spelling")
		case short == "SIMD" && !slices.Contains(simdLevels, word):
			warnings = append(warnings, fmt.Sprintf("%s is %q, and is ignored; the levels are %s", name, value, strings.Join(simdLevels, ", ")))
		}
	}
	return warnings
}
