package collective

import (
	"github.com/huddle/huddle/internal/buffer"
	"github.com/huddle/huddle/internal/layout"
)

// Every reduction divides src into a shard for each rank. The owner of a shard
// combines it from all ranks in one pass, in rank order, and delivers the result.
// So an element's value does not depend on who computes it, or in what chunk.
// Inline there are no owners: each rank combines all that it needs for itself.

// A delivery says who gets the results of a reduction.
type delivery uint8

const (
	toAll    delivery = iota // AllReduce
	toRoot                   // Reduce
	toOwner                  // ReduceScatter: dst is the shard alone
	prefixes                 // Scan: rank r gets the result over ranks 0 to r
)

func (k *call) delivery() delivery {
	switch k.sig.Kind {
	case layout.AllReduce:
		return toAll
	case layout.Reduce:
		return toRoot
	case layout.Scan:
		return prefixes
	}
	return toOwner
}

// receives reports whether a rank's dst gets the results of owner's shard.
func (k *call) receives(rank, owner int) bool {
	switch k.delivery() {
	case toRoot:
		return rank == int(k.sig.Root)
	case toOwner:
		return rank == owner
	}
	return true
}

// fold opens a reduction and carries it out, with f or else with the operator.
func (k *call) fold(f combiner) error {
	n, scattered := k.src.Len(), k.delivery() == toOwner
	if n > k.g.Plan.Tiny && k.bad == nil {
		k.shardByLines()
	}
	if err := k.open(supply{reach: n, byPart: true, dst: !scattered && k.dst.Len() > 0}); err != nil || n == 0 {
		return err
	}
	if k.path == inline {
		k.foldInline(f)
		return nil
	}
	k.shardByLines()
	answer := func(t, bank int) { k.foldChunk(f, t, bank) }
	switch {
	case k.path == direct:
		return k.withLoans(func() error { return k.foldDirect(f) })
	case !k.sizeChunk():
		return k.foldHuge(f)
	case scattered:
		return k.stream(k.widestPart(), answer)
	}
	return k.roundTrip(k.widestPart(), answer, k.collect)
}

// shardByLines chooses the shards, where the caller has no say in them, so that
// two owners do not write to one cache line.
func (k *call) shardByLines() {
	if k.delivery() != toOwner {
		k.shard(int(k.sig.Count), max(64/k.elemSize, 1))
	}
}

// dstOff returns where the results of owner's shard start in a dst that gets them.
func (k *call) dstOff(owner int) int {
	if k.delivery() == toOwner {
		return 0
	}
	return k.parts[owner] * k.elemSize
}

func (k *call) foldInline(f combiner) {
	slots, start := k.g.Posted(), 0
	switch k.delivery() {
	case toOwner:
		start, _ = k.part(k.rank)
	case prefixes:
		slots = slots[:k.rank+1]
	}
	for r := range slots {
		k.ins = append(k.ins, buffer.Of(slots[r].Payload[start:]))
	}
	k.outs = append(k.outs, *k.dst)
	k.combine(f, 0, k.dst.Len())
}

func (k *call) foldDirect(f combiner) error {
	start, n := k.part(k.rank)
	if n == 0 {
		return nil
	}
	to := k.dstOff(k.rank)
	for r := range k.g.Loans {
		loan := &k.g.Loans[r]
		if err := k.covers(&loan.Src, start, n); err != nil {
			return err
		}
		k.ins = append(k.ins, loan.Src.From(start))
		if k.receives(r, k.rank) {
			if err := k.covers(&loan.Dst, to, n); err != nil {
				return err
			}
			k.outs = append(k.outs, loan.Dst.From(to))
		}
	}
	return k.strides(n, k.wholeElems(k.g.Plan.Stride), func(off, n int) { k.combine(f, off, n) })
}

// The owner writes results over a staged chunk that it has just read, and so
// already has in its cache. host returns whose chunk holds those for rank. When
// all ranks get the same results, one copy serves them all.
func (k *call) host(rank, owner int) int {
	if k.delivery() == toAll {
		return (owner + 1) % k.size
	}
	return rank
}

// foldChunk combines chunk t of this rank's shard.
func (k *call) foldChunk(f combiner, t, bank int) {
	start, n := k.part(k.rank)
	off, n := k.chunkOf(n, t)
	if n <= 0 {
		return
	}
	k.dropOperands()
	for r := range k.size {
		if r == k.rank {
			k.ins = append(k.ins, k.src.From(start+off))
			if k.receives(r, k.rank) {
				k.outs = append(k.outs, k.dst.From(k.dstOff(r)+off))
			}
			continue
		}
		lane := buffer.Of(k.lane(r, k.rank, bank, n))
		k.ins = append(k.ins, lane)
		if k.receives(r, k.rank) && k.host(r, k.rank) == r {
			k.outs = append(k.outs, lane)
		}
	}
	k.combine(f, 0, n)
}

// collect copies the results for chunk t of the peers' shards into dst.
func (k *call) collect(t, bank int) {
	for owner := range k.size {
		start, n := k.part(owner)
		if off, n := k.chunkOf(n, t); n > 0 && owner != k.rank && k.receives(k.rank, owner) {
			k.dst.Write(k.lane(k.host(k.rank, owner), owner, bank, n), start+off)
		}
	}
}

// foldHuge is the staged path for elements too large for a lane, which only a
// caller's function can reduce. The ranks take turns to publish each element.
func (k *call) foldHuge(f combiner) error {
	size := k.elemSize
	room := k.room(2 * size)
	acc, next := room[:size], room[size:]
	for owner := range k.size {
		start, n := k.part(owner)
		for off := 0; off < n; off += size {
			for r := range k.size {
				if err := k.relay(next, r, start+off); err != nil {
					return err
				}
				if r == 0 {
					copy(acc, next)
				} else if k.receives(k.rank, owner) {
					f(acc, next)
					k.counters.KernelCalls++
				}
			}
			if k.receives(k.rank, owner) {
				k.dst.Write(acc, k.dstOff(owner)+off)
			}
		}
	}
	return nil
}

// relay fills into, on every rank, from source's src at off.
func (k *call) relay(into []byte, source, off int) error {
	g := k.g
	for done := 0; done < len(into); {
		n := min(g.Bank(), len(into)-done)
		if source == k.rank {
			k.src.Read(g.BankOf(source, g.NextBank())[:n], off+done)
			k.counters.StagedBytes += int64(n)
		}
		if err := k.step(); err != nil {
			return err
		}
		done += copy(into[done:], g.BankOf(source, g.PostedBank()))
	}
	return nil
}
