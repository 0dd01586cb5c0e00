package main

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const huddle, openMPI, mpich, intelMPI, gloo = "huddle", "openmpi", "mpich", "impi", "gloo"

var standardIDs = []string{huddle, openMPI, mpich, intelMPI, gloo}

var (
	//go:embed programs/mpi.c
	mpiSource []byte
	//go:embed programs/gloo.py
	glooSource []byte
)

// A contender is a build of huddle, or a peer.
type contender struct {
	Name    string   `json:"name"`
	Version string   `json:"version,omitempty"`
	Env     []string `json:"env,omitempty"`

	id       string // which of standardIDs it is a kind of
	prefix   string // where a peer is installed
	launcher string
	program  string
}

// runs reports whether the peer c is measured beside huddle in s.
func (c contender) runs(s setting) bool {
	switch c.id {
	case gloo:
		return s == standard
	case mpich: // it never yields, so with more ranks than cores a call takes time slices
		return s.Ranks <= 2
	}
	return true
}

// parseAdded reads LABEL=BINARY[,VAR=VALUE...].
func parseAdded(text string) (contender, error) {
	fields := strings.Split(text, ",")
	label, program, _ := strings.Cut(fields[0], "=")
	c := contender{Name: "huddle " + label, Env: fields[1:], id: huddle, program: program}
	if label == "" || slices.ContainsFunc(fields, func(f string) bool { return !strings.Contains(f, "=") }) {
		return c, errors.New("the form is LABEL=BINARY[,VAR=VALUE...]")
	}
	return c, nil
}

// prepare finds and builds the contenders, in the folder work. Huddles come first.
func prepare(ctx context.Context, o options, work string) ([]contender, error) {
	wanted := func(id string) bool { return o.only == nil || slices.Contains(o.only, id) }
	built := filepath.Join(work, "huddle")
	if _, err := output(ctx, nil, "go", "build", "-o", built, "github.com/huddle/huddle/cmd/huddle"); err != nil {
		return nil, err
	}
	var list []contender
	if wanted(huddle) {
		version, _ := output(ctx, nil, "git", "describe", "--always", "--dirty") // there may be no git
		list = append(list, contender{Name: huddle, Version: strings.TrimSpace(version), id: huddle, program: built})
	}
	for _, c := range o.added {
		var err error
		if c.program, err = exec.LookPath(cmp.Or(c.program, built)); err != nil {
			return nil, err
		}
		list = append(list, c)
	}

	peers := findPeers(ctx, o.prefixes, wanted(gloo))
	probe := isolated("true")
	_, isolationErr := output(ctx, nil, probe[0], probe[1:]...)
	for _, id := range standardIDs[1:] {
		c, found := peers[id]
		var err error
		switch {
		case !wanted(id):
			continue
		case !found:
			err = errors.New("it was not found; say where it is with -prefixes")
		case isolationErr != nil:
			err = fmt.Errorf("it cannot be kept off the network without a user namespace: %w", isolationErr)
		case id == gloo:
			c.launcher, c.program = built, filepath.Join(work, "gloo.py")
			err = os.WriteFile(c.program, glooSource, 0o600)
		default:
			c.launcher, c.program = filepath.Join(c.prefix, "bin", "mpiexec"), filepath.Join(work, id)
			err = c.compile(ctx, peers[mpich].prefix)
		}
		if err == nil {
			list = append(list, c)
		} else if o.only == nil {
			log.Printf("leaving out %s: %v", id, err)
		} else {
			return nil, fmt.Errorf("%s: %w", id, err)
		}
	}
	return list, nil
}

// candidates returns the prefixes that a -prefixes list stands for.
func candidates(list string) []string {
	var prefixes []string
	for _, dir := range filepath.SplitList(list) {
		bins, _ := filepath.Glob(filepath.Join(dir, "*", "bin")) // a bad pattern matches nothing
		prefixes = append(prefixes, dir)
		for _, bin := range bins {
			prefixes = append(prefixes, filepath.Dir(bin))
		}
	}
	for _, program := range []string{"mpiexec", "python3"} {
		if path, err := exec.LookPath(program); err == nil && list == "" {
			prefixes = append(prefixes, filepath.Dir(filepath.Dir(path)))
		}
	}
	return prefixes
}

var mpiVersions = []struct {
	id, name string
	banner   *regexp.Regexp
}{
	{openMPI, "Open MPI", regexp.MustCompile(`\((?:Open MPI|OpenRTE)\) (\S+)`)},
	{intelMPI, "Intel MPI", regexp.MustCompile(`Intel.* Version (\S+)`)},
	{mpich, "MPICH", regexp.MustCompile(`HYDRA.*\s+Version:\s+(\S+)`)},
}

// findPeers returns the first installation of each peer, by id.
func findPeers(ctx context.Context, list string, withGloo bool) map[string]contender {
	peers := make(map[string]contender)
	for _, prefix := range slices.Backward(candidates(list)) {
		prefix, err := filepath.Abs(prefix)
		if err != nil {
			continue
		}
		banner, _ := output(ctx, nil, filepath.Join(prefix, "bin", "mpiexec"), "--version") // most prefixes have none
		for _, v := range mpiVersions {
			if m := v.banner.FindStringSubmatch(banner); m != nil {
				peers[v.id] = contender{Name: v.name, Version: m[1], id: v.id, prefix: prefix}
			}
		}
		if withGloo {
			const script = "import importlib.metadata as m; print(m.version('torch'))"
			if version, err := output(ctx, nil, filepath.Join(prefix, "bin", "python3"), "-c", script); err == nil {
				peers[gloo] = contender{Name: "Gloo", Version: "PyTorch " + strings.TrimSpace(version), id: gloo, prefix: prefix}
			}
		}
	}
	return peers
}

// compile builds the MPI benchmark as c.program. Intel MPI's runtime comes with
// no header, but shares MPICH's binary interface.
func (c contender) compile(ctx context.Context, mpichPrefix string) error {
	source := c.program + ".c"
	if err := os.WriteFile(source, mpiSource, 0o600); err != nil {
		return err
	}
	// The compiler's own memcpy would be a string instruction, which Go's is not.
	lib := filepath.Join(c.prefix, "lib")
	args := []string{"-O2", "-Wall", "-fno-builtin-memcpy", "-o", c.program, source, "-Wl,-rpath," + lib}
	compiler := filepath.Join(c.prefix, "bin", "mpicc")
	if _, err := os.Stat(compiler); err != nil && c.id == intelMPI {
		if mpichPrefix == "" {
			return errors.New("it has no mpicc, and there is no MPICH to borrow a header from")
		}
		compiler, args = "cc", append(args, "-I", filepath.Join(mpichPrefix, "include"), filepath.Join(lib, "libmpi.so.12"))
	}
	_, err := output(ctx, []string{"OMPI_CC=cc", "MPICH_CC=cc"}, compiler, args...)
	return err
}

// output runs a step of the preparation.
func output(ctx context.Context, env []string, program string, args ...string) (string, error) {
	text, err := capture(ctx, 5*time.Minute, env, append([]string{program}, args...))
	if err != nil {
		err = fmt.Errorf("%s: %w", program, err)
	}
	return text, err
}
