// Api keeps the promise that programs written for one release work with the next.
//
// The file api.txt has a line for everything that a program can depend on: each
// import path, each exported name with its type, each flag and JSON field of the
// huddle command, each environment variable, each declaration in huddle.h, and each
// public name of the Python package. Run from the repository's root, this command
// fails if a line no longer holds, or if something is exported that has no line.
// With -update it adds the new lines. It never removes one.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
)

const listing = "api.txt"

func main() {
	log.SetFlags(0)
	update := flag.Bool("update", false, "add new lines to "+listing)
	flag.Parse()

	current := slices.Concat(
		exported("."),
		exported("mpi"),
		commandFlags(),
		outputFields(),
		variables(goSource()),
		cDeclarations(read("cmd/libhuddle/huddle.h")),
		must(pythonNames(pythonSource())),
	)
	slices.Sort(current)
	current = slices.Compact(current)

	promised := items(read(listing), "\n")
	if broken := missing(promised, current); len(broken) > 0 {
		log.Fatalf("these promises in %s no longer hold:\n%s", listing, strings.Join(broken, "\n"))
	}
	switch added := missing(current, promised); {
	case len(added) == 0:
		fmt.Printf("all %d lines of %s hold\n", len(promised), listing)
	case !*update:
		log.Fatalf("these would be promised for good; unexport them, or run with -update:\n%s", strings.Join(added, "\n"))
	default:
		if err := os.WriteFile(listing, []byte(strings.Join(current, "\n")+"\n"), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// missing returns the lines of want that have lacks.
func missing(want, have []string) []string {
	return slices.DeleteFunc(slices.Clone(want), func(line string) bool { return slices.Contains(have, line) })
}

// must returns x, or ends the program with err.
func must[T any](x T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return x
}

// read returns the text of the files, each after a newline.
func read(paths ...string) string {
	var text strings.Builder
	for _, path := range paths {
		fmt.Fprintf(&text, "\n%s", must(os.ReadFile(path)))
	}
	return text.String()
}

func goCommand(args ...string) string {
	cmd := exec.Command("go", args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		log.Fatalf("go %s: %v", strings.Join(args, " "), err)
	}
	return string(out)
}
