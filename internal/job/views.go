package job

import (
	"github.com/huddle/huddle/internal/fault"
	"github.com/huddle/huddle/internal/layout"
)

const (
	// Linux allows a process about 65,000 mappings.
	maxViews = 16 << 10
	// A mapping counts as at least this many bytes when deciding to sweep.
	viewWeight = 1 << 20
)

// Views holds mappings of peers' allocations, for one goroutine at a time.
type Views struct {
	byBase  map[int64][]byte
	weight  int
	sweepAt int
}

// Resolve returns the bytes that a peer's ref names, valid until the next Sweep.
func (v *Views) Resolve(j *Job, ref layout.Ref) ([]byte, error) {
	mem, ok := v.byBase[ref.Base]
	if !ok {
		var err error
		if mem, err = j.Map(ref.Base, int(ref.Size)); err != nil {
			return nil, err
		}
		if v.byBase == nil {
			v.byBase = map[int64][]byte{}
		}
		v.byBase[ref.Base] = mem
		v.weight += max(len(mem), viewWeight)
	}
	if ref.Off < 0 || ref.Len < 0 || ref.Len > int64(len(mem))-ref.Off {
		return nil, fault.Damaged("a peer's buffer lies outside its allocation")
	}
	return mem[ref.Off:][:ref.Len], nil
}

// Sweep unmaps the allocations that peers have freed, whenever the mappings have
// doubled since it last did. Unmapping a live one by mistake only costs time.
func (v *Views) Sweep(j *Job) {
	if len(v.byBase) > maxViews {
		v.Close(j)
	}
	if v.weight <= v.sweepAt {
		return
	}
	for base, mem := range v.byBase {
		if !resident(mem) {
			v.weight -= max(len(mem), viewWeight)
			delete(v.byBase, base)
			j.Unmap(mem)
		}
	}
	v.sweepAt = 2 * v.weight
}

// Close unmaps everything.
func (v *Views) Close(j *Job) {
	for _, mem := range v.byBase {
		j.Unmap(mem)
	}
	*v = Views{}
}
