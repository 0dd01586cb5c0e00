package collective

import "github.com/huddle/huddle/internal/layout"

// On the staged path a rank copies src into its banks, one chunk a step, and its
// peers read it from there. If each peer wants its own part, the bank has a lane
// for each. The part that a rank keeps for itself is never staged.

// sizeChunk sets the chunk size, and reports whether a chunk fits in a lane. One
// does not if it must hold a whole element that is very large.
func (k *call) sizeChunk() bool {
	plan := &k.g.Plan
	switch {
	case !k.supply.byPart:
		k.chunk = plan.Common
		return true
	case k.sig.Kind.Reduces():
		k.chunk = k.wholeElems(plan.Chunk)
	default:
		k.chunk = plan.Chunk
	}
	return k.chunk <= plan.Shape.Lane
}

// wholeElems rounds n bytes down to whole elements, but to at least one.
func (k *call) wholeElems(n int) int { return max(n/k.elemSize, 1) * k.elemSize }

// chunkOf returns the offset and length of chunk t within n bytes. The length is
// not positive if there is no such chunk.
func (k *call) chunkOf(n, t int) (off, length int) {
	return t * k.chunk, min(k.chunk, n-t*k.chunk)
}

// lane returns the first n bytes of what writer stages for reader in a bank.
func (k *call) lane(writer, reader, bank, n int) []byte {
	if !k.supply.byPart {
		reader = 0
	}
	return k.g.BankOf(writer, bank)[reader*k.g.Lane:][:n]
}

// stage copies chunk t of src into the bank of the next step.
func (k *call) stage(t int) {
	switch {
	case k.supply.reach == 0:
	case k.supply.byPart:
		for r := range k.size {
			if r != k.rank {
				start, n := k.part(r)
				k.stageFor(r, start, n, t)
			}
		}
	default:
		k.stageFor(0, 0, k.src.Len(), t)
	}
}

func (k *call) stageFor(reader, start, n, t int) {
	if off, n := k.chunkOf(n, t); n > 0 {
		k.src.Read(k.lane(k.rank, reader, k.g.NextBank(), n), start+off)
		k.counters.StagedBytes += int64(n)
	}
}

// prime makes sure that the step last posted holds every rank's first chunk. It
// returns the number of chunks in the widest part.
func (k *call) prime(widest int) (chunks int, err error) {
	k.sizeChunk()
	if !k.primed {
		k.stage(0)
		err = k.step()
	}
	return (widest + k.chunk - 1) / k.chunk, err
}

// stream runs a one-way pipeline: read consumes chunk t from the peers' banks
// while they stage chunk t+1.
func (k *call) stream(widest int, read func(t, bank int)) error {
	chunks, err := k.prime(widest)
	for t := 0; t < chunks && err == nil; t++ {
		bank, more := k.g.PostedBank(), t+1 < chunks
		if more {
			k.stage(t + 1)
			if err = k.post(); err != nil {
				break
			}
		}
		read(t, bank)
		if more {
			err = k.g.Await(k.ctx)
		}
	}
	return err
}

// roundTrip runs a two-way pipeline: answer turns chunk t into results in the
// same bank, and collect takes them one step later. Collecting between a post and
// its await gives a peer that is a little late the time to catch up, and is why
// there are four banks.
func (k *call) roundTrip(widest int, answer, collect func(t, bank int)) error {
	chunks, err := k.prime(widest)
	if err != nil {
		return err
	}
	first := k.g.PostedBank()
	bank := func(t int) int { return (first + t) % layout.Banks }
	for t := range chunks {
		answer(t, bank(t))
		k.stage(t + 1)
		if err := k.post(); err != nil {
			return err
		}
		if t > 0 {
			collect(t-1, bank(t-1))
		}
		if err := k.g.Await(k.ctx); err != nil {
			return err
		}
	}
	if chunks > 0 {
		collect(chunks-1, bank(chunks-1))
	}
	return nil
}
