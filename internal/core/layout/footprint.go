package layout

// A Footprint says where the buffers of a member's call lie, for when other members may
// have the same memory. It is part of a slot.
type Footprint struct {
	// These go with an opening step that has OfferExposed.
	Key      uint64 // a hash of the member's number, and of where all its buffers are
	Listed   uint64 // 1 if Dst and Src do not tell enough, so that the pieces must be compared
	Dst, Src Extent
	_        [16]byte

	// These go with the steps of an exact comparison.
	Clash  uint64 // 0, or 1 more than a member whose buffers are known to clash with these
	Shares uint64 // 1 if they are known to overlap a member's harmlessly
	Count  uint64 // of Pieces
	_      [8]byte
	Pieces [29]Piece
}

// An Extent is the bytes from Lo to Hi-1, as region.Place numbers them.
type Extent struct{ Lo, Hi uint64 }

// Overlaps reports whether x and y share a byte.
func (x Extent) Overlaps(y Extent) bool { return max(x.Lo, y.Lo) < min(x.Hi, y.Hi) }

// A Piece is contiguous bytes of a buffer.
type Piece struct {
	Extent
	// Origin is where the call's result would start, if all of it lay around this piece.
	Origin  uint64
	Result  uint32 // 1 if the piece holds a part of that result, before the call or after
	Written uint32
}
