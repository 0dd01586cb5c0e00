// Package self starts programs again as they were launched, whatever has changed since.
package self

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// Emulator, unless empty, is the program that runs this one. Only tests set it.
var Emulator string

// This program's launch, as it is before any code of its own has run.
var (
	args    = slices.Clone(os.Args)
	environ = os.Environ()
	dir     = note(os.Getwd())
	program = note(os.Executable())
)

// A file is a path, and what was there when it was noted.
type file struct {
	path string
	info os.FileInfo
}

// note takes the results of a function such as [os.Getwd]. A path that cannot be found is empty.
func note(path string, _ error) file {
	info, _ := os.Stat(path)
	return file{path, info}
}

// isAt reports whether f is at path, and is either a directory or unmodified.
func (f file) isAt(path string) bool {
	info, _ := os.Stat(path)
	return os.SameFile(f.info, info) && (info.IsDir() || info.Size() == f.info.Size() && info.ModTime().Equal(f.info.ModTime()))
}

// asDir returns f as the Dir of a command. That is empty while this process is still there,
// which works even if the path no longer does.
func (f file) asDir() string {
	if f.info == nil || f.isAt(".") {
		return ""
	}
	return f.path
}

// Argv returns the command line that runs this program with other arguments.
func Argv(arguments ...string) []string {
	argv := append([]string{program.path}, arguments...)
	if program.path == "" {
		argv[0] = args[0]
	}
	if Emulator != "" {
		argv = append([]string{Emulator}, argv...)
	}
	return argv
}

// Command returns this program with its first arguments and directory.
func Command() *exec.Cmd {
	argv := Argv(args[1:]...)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir.asDir()
	if Emulator != "" {
		return cmd
	}
	if !program.isAt(program.path) { // It has been rebuilt or removed.
		cmd.Path = "/proc/self/exe"
	}
	if filepath.Base(args[0]) != filepath.Base(argv[0]) { // It may act on the name of a link.
		cmd.Args[0] = args[0]
	}
	return cmd
}

// Environ returns the present environment after the first, so that variables which the
// program has set are passed on, and those that it has removed are there again.
func Environ() []string { return slices.Concat(environ, os.Environ()) }
