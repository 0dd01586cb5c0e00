package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/host"
)

const (
	// maxName is how much of a job's name the kernel keeps in the memfd's.
	maxName = 249 - len(layout.FilePrefix)
	// A sample can catch a word half written, so this many may fail.
	spareSamples = 2
)

// observe samples twice each job that has a name, or every job. It leaves out those that end meanwhile.
func observe(name string, interval time.Duration) (observations []observation, _ error) {
	if _, err := os.Stat("/proc/self"); err != nil {
		return nil, fmt.Errorf("inspect: looking for jobs: %w", err)
	}
	first := map[fileID]observation{}
	for _, f := range findFiles(name) {
		first[f.id] = f.look(observation{name: f.name})
	}
	if len(first) == 0 {
		return nil, nil
	}
	time.Sleep(interval)
	for _, f := range findFiles(name) { // Ranks that were still joining have their descriptors by now.
		o, seen := first[f.id]
		if seen && o.err == nil {
			o = f.look(o)
		}
		if seen && !errors.Is(o.err, errEnded) {
			observations = append(observations, o)
		}
	}
	return observations, nil
}

// A jobFile is one job's memfd, and the descriptors for it that we can see.
type jobFile struct {
	name        string
	id          fileID
	descriptors []descriptor
}

type fileID struct{ device, inode uint64 }

func idOf(st *unix.Stat_t) fileID {
	return fileID{uint64(st.Dev), st.Ino} //nolint:unconvert // Dev is 32 bits on some systems.
}

type descriptor struct{ pid, fd int }

func (d descriptor) path() string { return fmt.Sprintf("/proc/%d/fd/%d", d.pid, d.fd) }

// descriptors yields those of a process whose targets have a prefix, with the rest of each target.
// Most processes are someone else's, and any may end at any moment, so errors mean nothing.
func descriptors(pid int, prefix string) iter.Seq2[descriptor, string] {
	return func(yield func(descriptor, string) bool) {
		for _, fd := range host.Numbered(fmt.Sprintf("/proc/%d/fd", pid)) {
			target, _ := os.Readlink(descriptor{pid, fd}.path())
			if rest, ok := strings.CutPrefix(target, prefix); ok && !yield(descriptor{pid, fd}, rest) {
				return
			}
		}
	}
}

// findFiles returns, in order, the files of this user's jobs that have a name, or of all.
func findFiles(wanted string) []*jobFile {
	files := map[fileID]*jobFile{}
	for _, pid := range host.Numbered("/proc") {
		for d, name := range descriptors(pid, "/memfd:"+layout.FilePrefix) {
			name = strings.TrimSuffix(name, " (deleted)")
			var st unix.Stat_t
			if wanted != "" && name != wanted[:min(len(wanted), maxName)] || unix.Stat(d.path(), &st) != nil || int(st.Uid) != os.Geteuid() {
				continue
			}
			id := idOf(&st)
			if files[id] == nil {
				files[id] = &jobFile{name: name, id: id}
			}
			files[id].descriptors = append(files[id].descriptors, d)
		}
	}
	return slices.SortedFunc(maps.Values(files), func(a, b *jobFile) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.id.inode, b.id.inode))
	})
}

var errEnded = errors.New("the job has ended")

// open opens the file anew, for reading. That shares no lock with any rank.
func (f *jobFile) open() (*os.File, error) {
	failure := errEnded
	for _, d := range f.descriptors {
		// The number may have passed to another file, such as a pipe, since it was found.
		file, err := os.OpenFile(d.path(), os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
		var st unix.Stat_t
		if err == nil && unix.Fstat(int(file.Fd()), &st) == nil && idOf(&st) == f.id {
			return file, nil
		}
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			failure = err
		}
		file.Close()
	}
	return nil, failure
}

// look adds a sample to o. It does not keep the file open, which would keep the job's memory.
func (f *jobFile) look(o observation) observation {
	file, err := f.open()
	if err != nil {
		return observation{name: o.name, err: err}
	}
	defer file.Close()
	o.before = o.now
	o.now, o.err = takeSample(file)
	for spare := spareSamples; o.err != nil && spare > 0; spare-- {
		time.Sleep(sampleGap)
		o.now, o.err = takeSample(file)
	}
	if o.err == nil && o.before != nil {
		o.ranks = f.ranks(file, len(o.now.ranks))
	}
	return o
}
