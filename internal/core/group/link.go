package group

import (
	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/ring"
)

// links is what a member has mapped for its messages, which lasts as long as the
// group is mapped. It belongs to the mutex of the member's mailbox.
type links struct {
	Lenders  job.Views // the allocations that peers receive into
	mappings [][]byte
}

// LinkLen returns the size of range number i of a link.
func LinkLen(plan *tune.Mail, i int) int {
	return layout.LinkSize + ring.Size(plan.Rings[i]) + plan.Tray(i)
}

// MapLink maps a range of a link, which is n bytes long.
func (g *Group) MapLink(off int64, n int) ([]byte, error) {
	mem, err := g.Job.Map(off, n)
	if err == nil {
		g.mappings = append(g.mappings, mem)
	}
	return mem, err
}

func (g *Group) unmapLinks() {
	g.Lenders.Close(g.Job)
	for _, mem := range g.mappings {
		g.Job.Unmap(mem)
	}
}

// freeLinks frees the links of all the members.
func (g *Group) freeLinks() {
	plan := tune.ForMail(g.Size)
	for member := range g.Members {
		offs := g.LinksTo(member)
		for i := range offs {
			g.freeChain(&plan, 0, offs[i].Load())
		}
	}
}

// freeChain frees a link's ranges from number i, which is at off.
func (g *Group) freeChain(plan *tune.Mail, i int, off int64) {
	if off == 0 || i == len(plan.Rings) {
		return
	}
	if mem, err := g.Job.Map(off, LinkLen(plan, i)); err == nil {
		g.freeChain(plan, i+1, layout.At[layout.Link](mem).Next.Load())
		g.Job.Unmap(mem)
	}
	g.Job.Release(off, LinkLen(plan, i))
}
