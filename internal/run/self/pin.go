package self

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

// Pin returns a function that makes commands for another program as it is now, in this
// directory. A binary runs from the file that it has now, even once that is replaced. If
// it is rewritten in place, or a script's contents change, the command has an Err that says so.
// The same goes for an argument that is the program to run, as in "python train.py".
func Pin(name string, args ...string) (command func() *exec.Cmd, release func() error) {
	dir, first := note(os.Getwd()), exec.Command(name, args...)
	program, inner := pin(first.Path), pin(innerProgram(first.Args))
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
		case program.isIn(held):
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

// A pinned file is known by its contents too, if they can be read.
type pinned struct {
	file
	sum string
}

func pin(path string) pinned { return pinned{note(path, nil), checksum(path)} }

// isIn reports whether path has p's contents.
func (p pinned) isIn(path string) bool { return p.isAt(path) || p.sum != "" && p.sum == checksum(path) }

// hasChanged takes a relative path to be in dir.
func (p pinned) hasChanged(dir string) bool {
	path := p.path
	if dir != "" && !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	return p.info != nil && !p.isIn(path)
}

// checksum is empty unless path is a regular file that can be read.
func checksum(path string) string {
	if !startsWith(path, "") {
		return ""
	}
	f, _ := os.Open(path) // A nil file fails to read.
	defer f.Close()
	sum := crc32.NewIEEE() // Every launch reads the whole binary, so this has to be quick.
	size, err := io.Copy(sum, f)
	if err != nil {
		return ""
	}
	return fmt.Sprint(size, sum.Sum32())
}

var (
	interpreter = regexp.MustCompile(`(^|/)(python|pypy|torchrun|uv|(a|ba|da|k|z)?sh|perl|ruby|node)[\d.]*$`)
	noScript    = regexp.MustCompile(`^-([cm]|[a-zA-Z]+[cm]$)`) // a command or a module instead
)

// innerProgram returns the argument that argv runs, if any: an interpreter's script, or
// an executable behind what may be a wrapper.
func innerProgram(argv []string) string {
	interpreted := interpreter.MatchString(argv[0])
	for _, arg := range argv[1:] {
		switch info, err := os.Stat(arg); {
		case interpreted && noScript.MatchString(arg):
			return ""
		case interpreter.MatchString(arg):
			interpreted = true
		case err != nil || !info.Mode().IsRegular():
		case interpreted, info.Mode()&0o111 != 0 && (startsWith(arg, "#!") || startsWith(arg, elfMagic)):
			return arg
		}
	}
	return ""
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
