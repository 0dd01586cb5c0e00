package engine

import (
	"slices"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/buffer"
)

// loans is how buffers reach the peers on the direct path. A goroutine rank can lend any
// slice, through the group's Loans. A process rank can lend memory from Alloc, by
// publishing on its board where that lies in the job's file.
type loans struct {
	lent  bool // this rank's Loan is filled in
	refs  []layout.Ref
	lists [][2]buffer.List // of process peers' src and dst
}

// lend offers this rank's buffers to its peers, if they can reach them and that may be the
// faster way.
func (e *run) lend() (ok bool) {
	g, f, l := e.g, &e.flow, &e.loans
	if g.Job.InProcess() || f.Size == 1 {
		g.Loans[f.Rank].Src, g.Loans[f.Rank].Dst, l.lent = f.Src, f.Dst, true
		return true
	}
	if !g.Plan.Lends(f.Kind, f.Widest) {
		return false
	}
	l.refs, ok = g.Job.Locate(l.refs[:0], &f.Src)
	counts := layout.Refs{Src: int64(len(l.refs))}
	if ok && writesToPeers(f.Kind) && !f.InPlace {
		l.refs, ok = g.Job.Locate(l.refs, &f.Dst)
		counts.Dst = int64(len(l.refs)) - counts.Src
	}
	published, room := layout.RefsIn(e.staging.board(f.Rank))
	if !ok || len(l.refs) > len(room) || !g.Views.Mappable(l.refs, f.Size-1) {
		return false
	}
	// Buffers are usually reused, and then the peers have all this in their caches.
	if *published != counts || !slices.Equal(room[:len(l.refs)], l.refs) {
		*published = counts
		copy(room, l.refs)
	}
	return true
}

// borrow fills in the Loans of process peers from what they published. giveBack must
// follow.
func (e *run) borrow() (err error) {
	g, l := e.g, &e.loans
	if g.Job.InProcess() {
		return nil
	}
	if l.lists == nil {
		l.lists = make([][2]buffer.List, g.Size)
	}
	g.Views.Sweep(g.Job)
	for r := 0; r < g.Size && err == nil; r++ {
		if r != g.Rank {
			err = e.borrowFrom(r)
		}
	}
	if err != nil {
		return g.Fail(err)
	}
	return nil
}

func (e *run) borrowFrom(peer int) (err error) {
	var counts layout.Refs
	offer, loan, lists := e.g.Posted()[peer].Offer, &e.g.Loans[peer], &e.loans.lists[peer]
	published, refs := layout.RefsIn(e.staging.board(peer))
	if offer&layout.OfferNothing != layout.OfferNothing {
		counts = *published
	}
	if room := int64(len(refs)); counts.Src < 0 || counts.Dst < 0 || counts.Src > room || counts.Dst > room-counts.Src {
		return fault.Damaged("a peer's list of buffers is too long")
	}
	if loan.Src, err = e.resolve(&lists[0], refs[:counts.Src]); err != nil || offer&layout.OfferInPlace != 0 {
		loan.Dst = loan.Src
		return err
	}
	loan.Dst, err = e.resolve(&lists[1], refs[counts.Src:][:counts.Dst])
	return err
}

func (e *run) resolve(list *buffer.List, refs []layout.Ref) (buffer.Buffer, error) {
	list.Reset()
	for _, ref := range refs {
		piece, err := e.g.Views.Resolve(e.g.Job, ref)
		if err != nil {
			return buffer.Buffer{}, err
		}
		list.Add(piece)
	}
	return list.Buffer(), nil
}

// giveBack says that this rank has finished with its peers' buffers.
func (e *run) giveBack() {
	e.g.SetBusy(false)
	e.g.Views.Trim(e.g.Job)
}

// checkLenders follows the last read of the peers' buffers. It fails if one has died, since a
// Shrink of any group may then have freed its Allocs, which read as zeros.
func (e *run) checkLenders() error {
	if !e.g.Job.InProcess() && slices.ContainsFunc(e.g.Origins, e.g.Job.Gone) {
		return e.g.Break(e.g.Loss(e.g.Lost()...))
	}
	return nil
}

// reclaim ends this rank's loan. After a failure, goroutine peers may still be using it.
func (e *run) reclaim() {
	g := e.g
	if g.Group.Broken.Load() != 0 {
		g.Reclaim()
	}
	g.Loans[g.Rank].Src.Set(nil)
	g.Loans[g.Rank].Dst.Set(nil)
	e.loans.lent = false
}
