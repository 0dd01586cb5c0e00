package job

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/meet"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/host"
	"github.com/huddle/huddle/shm"
)

// process starts a rank's Info, and tells this process from all others.
var process = rand.Text()

// Join meets the other process ranks, and returns this rank's handle with one
// reference. It fills in cfg's Version and Info.
func Join(ctx context.Context, cfg meet.Config) (*Job, error) {
	// Only the serving rank's overrides count, but a bad one should always fail.
	if _, err := tune.Read(1); err != nil {
		return nil, fault.Invalid(cfg.Rank, "%v", err)
	}
	cfg.Version, cfg.Info = layout.Version, append([]byte(process), host.ReadCPUs().Encode()...)
	files, err := meet.Meet(ctx, cfg, func(infos [][]byte) ([][]*os.File, error) { return create(cfg.Name, infos) })
	if err != nil {
		return nil, meetingFault(err)
	}
	if len(files) != 2 {
		closeAll(files)
		return nil, fmt.Errorf("the serving rank sent %d descriptors, not 2", len(files))
	}
	defer files[1].Close()
	mem, err := shm.Open(files[0])
	if err != nil {
		return nil, err
	}
	f := &file{mem: mem}
	j, err := f.open(cfg.Name, cfg.Rank, cfg.Size)
	if err == nil && (j.Header.Magic != layout.Magic || j.Header.Size != int64(cfg.Size)) {
		err = fault.Damaged("the job's header is wrong")
	}
	if err == nil {
		f.lock, err = keep(files[1], cfg.Rank)
	}
	if err == nil {
		err = startTrace(j)
	}
	if err != nil {
		f.close()
		return nil, err
	}
	j.together, f.unwatch = j.Header.Together, j.watch()
	return j, nil
}

// create makes a job's memory, and returns it for each rank along with that
// rank's liveness lock. The locks are all taken before any rank leaves the
// meeting, so there is no moment at which a live rank looks dead.
func create(name string, infos [][]byte) (files [][]*os.File, err error) {
	cpus, processes := make([]host.CPUs, len(infos)), map[string]bool{}
	for rank, info := range infos {
		n := min(len(info), len(process))
		processes[string(info[:n])] = true
		if cpus[rank], err = host.DecodeCPUs(info[n:]); err != nil {
			return nil, fmt.Errorf("rank %d: %w", rank, err)
		}
	}
	all := host.Union(cpus)
	usable := all.Usable()
	if !overlap(cpus, all) { // Each rank has a CPU, so any more can only serve its helpers.
		usable = all.UsableByAll()
	}
	tuning, err := tune.Read(usable)
	if err != nil {
		return nil, err
	}
	mem, err := shm.Create(layout.FilePrefix + name)
	if err != nil {
		return nil, err
	}
	f := &file{mem: mem}
	defer f.close()
	if _, err = f.Carve(layout.JobSize); err != nil {
		return nil, err
	}
	j, err := f.open(name, 0, len(infos))
	if err != nil {
		return nil, err
	}
	j.Header.Together = len(processes) < len(infos)
	j.Header.Unpinned = overlap(cpus, all)
	if all.Rations(len(infos)) {
		j.Header.Metered = 1
	}
	if err = j.found(tuning); err != nil {
		return nil, err
	}
	shared, err := reopen(mem.File())
	if err != nil {
		return nil, err
	}
	for rank := range infos {
		lock, err := lockRank(shared, rank)
		if err != nil {
			return append(files, []*os.File{shared}), err
		}
		files = append(files, []*os.File{shared, lock})
	}
	return files, nil
}

func meetingFault(err error) error {
	e, ok := errors.AsType[*meet.Error](err)
	if !ok {
		return err
	}
	f := &fault.Fault{Ranks: slices.Clone(e.Ranks), Text: e.Error(), Kinds: []error{e.Err}}
	switch e.Kind {
	case meet.Lost:
		f.Also(fault.ErrPeerLost).Origins = f.Ranks
	case meet.Aborted:
		f.Also(fault.ErrAborted).Origins = f.Ranks
	case meet.Mismatch:
		f = f.Also(fault.ErrMismatch)
	}
	return f
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}
