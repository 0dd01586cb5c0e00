package group

import (
	"slices"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/layout"
)

// revoke breaks g, and logs it where the groups split from it will look. This
// member cannot reach those that it is not in.
func (g *Group) revoke() {
	g.ProbeAll()
	f, lostOrigin := fault.Aborted(g.Rank, "it called Shrink, so call Shrink too"), -1
	if lost := g.Lost(); len(lost) > 0 {
		f, lostOrigin = g.Loss(lost...), g.Origins[lost[0]]
	}
	_ = g.Break(f) // The first error is for other calls to report.

	header := g.Job.Header
	if _, logged := g.revoked(g.handle); !logged {
		// An entry is the block's offset, plus 1 + the job rank of a lost member.
		i := header.NextRevoked.Add(1) % uint32(len(header.Revoked))
		header.Revoked[i].Store(uint64(layout.NewHandle(g.handle.Off(), lostOrigin+1)))
	}
	header.Revocations.Add(1)
}

// revoked looks a group up in the log. lostOrigin is negative if it lost no rank.
func (g *Group) revoked(h layout.Handle) (lostOrigin int, ok bool) {
	log := &g.Job.Header.Revoked
	for i := range log {
		if entry := layout.Handle(log[i].Load()); entry.Off() == h.Off() {
			return entry.Size() - 1, true
		}
	}
	return 0, false
}

// unrevoked returns those of the groups that nobody has begun to shrink.
func (g *Group) unrevoked(groups []layout.Handle) []layout.Handle {
	return slices.DeleteFunc(slices.Clone(groups), func(h layout.Handle) bool {
		_, revoked := g.revoked(h)
		return revoked
	})
}

// readRevocations breaks g if a group that it was split from is being shrunk.
func (g *Group) readRevocations(count uint32) {
	const text = "a Comm that this one was split from is being shrunk"
	for _, h := range g.ancestors {
		if origin, ok := g.revoked(h); ok {
			f := fault.New(fault.ErrAborted, nil, "%v: %s", fault.ErrAborted, text)
			if origin >= 0 {
				f = fault.New(fault.ErrPeerLost, g.Lost(), "%v: %s, having lost rank %d of the job", fault.ErrPeerLost, text, origin)
			}
			_ = g.Break(f)
			break
		}
	}
	g.revocations.Store(count)
}

// busy returns the live job ranks that are touching peers' buffers in the revoked
// group h, or in this rank's groups that were split from it. Such a rank may have
// closed h, and so never arrive. busy breaks each group before it looks.
func (f *family) busy(h layout.Handle) (origins []int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for g := range f.groups { // A group stays mapped while it is in the family.
		if g.handle != h && !slices.Contains(g.ancestors, h) {
			continue
		}
		g.readRevocations(g.Job.Header.Revocations.Load())
		origins = append(origins, g.OriginsOf(g.Where(g.busy))...)
	}
	return origins
}
