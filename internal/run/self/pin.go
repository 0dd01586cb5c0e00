package self

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Pin returns a function that makes commands for another program as it is now, in this
// directory. A binary runs from the file that it has now, even once that is replaced. If
// it is rewritten in place, or a script changes at all, the command has an Err that says so.
// The same goes for the first argument that is a program, as in "python train.py".
func Pin(name string, args ...string) (command func() *exec.Cmd, release func() error) {
	dir, first := note(os.Getwd()), exec.Command(name, args...)
	program, inner := note(first.Path, nil), file{}
	if i := slices.IndexFunc(args, isProgram); i >= 0 {
		inner = note(args[i], nil)
	}
	var binary *os.File
	if startsWith(program.path, elfMagic) {
		binary, _ = os.Open(program.path) // Without it, any change is an error.
	}
	return func() *exec.Cmd {
		cmd := &exec.Cmd{Path: first.Path, Args: first.Args, Dir: dir.asDir(), Err: first.Err}
		switch held := fmt.Sprint("/proc/self/fd/", binary.Fd()); {
		case inner.hasChanged(cmd.Dir):
			cmd.Err = fmt.Errorf(changed, inner.path)
		case !program.hasChanged(cmd.Dir):
		case program.isAt(held):
			cmd.Path = held
		default:
			cmd.Err = fmt.Errorf(changed, program.path)
		}
		return cmd
	}, binary.Close
}

const (
	changed  = "%s has changed since the job was launched; launch it again to run the new version"
	elfMagic = "\x7fELF"
)

// hasChanged takes a relative path to be in dir.
func (f file) hasChanged(dir string) bool {
	path := f.path
	if dir != "" && !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	return f.info != nil && !f.isAt(path)
}

func isProgram(path string) bool {
	isScript := strings.HasSuffix(path, ".py") || strings.HasSuffix(path, ".sh")
	return isScript && startsWith(path, "") || startsWith(path, "#!") || startsWith(path, elfMagic)
}

// startsWith opens only a regular file, since reading anything else could take a rank's input.
func startsWith(path, magic string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	f, _ := os.Open(path) // A nil file reads nothing.
	defer f.Close()
	head := make([]byte, len(magic))
	_, _ = f.Read(head)
	return string(head) == magic
}
