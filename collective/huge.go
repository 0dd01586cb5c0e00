package collective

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
		n := min(g.Board, len(into)-done)
		if source == k.rank {
			k.src.Read(g.NextBoard()[:n], off+done)
			k.counters.StagedBytes += int64(n)
		}
		if err := k.step(); err != nil {
			return err
		}
		done += copy(into[done:], g.PostedBoard(source))
	}
	return nil
}
