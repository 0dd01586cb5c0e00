// Package tensorcall holds what the backends that do not sit on one Comm need
// beyond Call.Check and Call.String: the exchange in which ranks compare their
// calls, the parts of a tensor, and the checks of a message.
package tensorcall

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"slices"
	"strings"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/fault"
)

// Counts returns the number of elements in each rank's part of a valid call's
// whole tensor, whether or not the call gives counts. In an AllToAll those are the
// parts of Dst. It returns nil if the call divides nothing. The result may be the
// caller's own slice.
func Counts(c tensor.Call, size int) []int {
	var whole int
	switch {
	case c.RecvCounts != nil:
		return c.RecvCounts
	case c.SendCounts != nil:
		return c.SendCounts
	case c.Kind == tensor.ReduceScatter || c.Kind == tensor.AllToAll:
		whole = c.Src.Len()
	case c.Kind == tensor.AllGather:
		whole = c.Dst.Len()
	case c.Kind == tensor.Gather:
		whole = c.Src.Len() * size
	case c.Kind == tensor.Scatter:
		whole = c.Dst.Len() * size
	default:
		return nil
	}
	counts := make([]int, size)
	for r := range counts {
		lo, hi := collective.Shard(whole, r, size)
		counts[r] = hi - lo
	}
	return counts
}

// Slice returns elements lo to hi of a well-formed tensor, as a vector.
func Slice(t tensor.Tensor, lo, hi int) tensor.Tensor {
	return tensor.Tensor{DType: t.DType, Data: t.Data[lo*t.DType.Size() : hi*t.DType.Size()]}
}

// Check returns what is wrong with a malformed tensor, with no prefix.
func Check(t tensor.Tensor) error {
	err := tensor.Call{Kind: tensor.Broadcast, Dst: t}.Check(0, 1)
	if err == nil {
		return nil
	}
	_, why, _ := strings.Cut(err.Error(), "in Dst, ")
	return errors.New(why)
}

// CheckMessage checks the arguments of a Backend's Send or Recv, as kind says.
func CheckMessage(kind tensor.Kind, t tensor.Tensor, peer, tag, rank, size int) error {
	var why error
	switch wild := kind == tensor.Recv; {
	case (peer < 0 || peer >= size) && (!wild || peer != collective.AnySource):
		why = fault.Invalid(rank, "%d is not a rank from 0 to %d", peer, size-1)
	case (tag < 0 || tag > math.MaxInt32) && (!wild || tag != collective.AnyTag):
		why = fault.Invalid(rank, "tag %d is not between 0 and %d", tag, math.MaxInt32)
	default:
		bad := Check(t)
		if bad == nil {
			return nil
		}
		why = fault.Invalid(rank, "%v", bad)
	}
	return &collective.Error{Op: kind.String(), Ranks: []int{rank}, Err: why}
}

// An AllGather fills dst with every rank's src, in rank order. All ranks' src have
// the same length.
type AllGather func(dst, src []byte) error

const (
	digestLen = 16  // a hash of the call's text, and its balance
	textLen   = 512 // the most of that text that peers are shown
)

// Agree opens a collective as Backend.Do must. It returns nil on every rank if all
// their calls are valid and belong together, and otherwise the error that Do owes
// this rank. It calls gather once, or when the call fails, twice; an
// error from gather is returned as it is.
//
// A Split can take its turn as a Barrier with a label of its own.
func Agree(c tensor.Call, rank, size int, gather AllGather) error {
	bad := c.Check(rank, size)
	text, balance := c.String(), uint64(0)
	if bad != nil {
		text = fmt.Sprintf("an %v", errors.Unwrap(bad))
	} else if c.Kind == tensor.AllToAll {
		for r := range c.SendCounts {
			balance += pairHash(rank, r, c.SendCounts[r]) - pairHash(r, rank, c.RecvCounts[r])
		}
	}
	h := fnv.New64a()
	h.Write([]byte(text))
	digest := h.Sum64()
	all := make([]byte, digestLen*size)
	if err := gather(all, wire.AppendUint64(wire.AppendUint64(nil, digest), balance)); err != nil {
		return err
	}
	same, total := true, uint64(0)
	for theirs := range slices.Chunk(all, digestLen) {
		same, total = same && wire.Uint64(theirs) == digest, total+wire.Uint64(theirs[8:])
	}

	var f *fault.Fault
	var err error
	switch {
	case !same:
		if len(text) > textLen {
			text = fmt.Sprintf("%s... (hash %016x)", text[:textLen-32], digest)
		}
		f, err = compareTexts(text, size, gather)
	case total != 0:
		f, err = compareCounts(c, size, gather)
	}
	switch {
	case err != nil:
		return err
	case bad != nil || f == nil:
		return bad
	}
	return &collective.Error{Op: c.Kind.String(), Ranks: f.Ranks, Err: f}
}

var wire = binary.LittleEndian

// pairHash stands for a count that one rank sends to another. Each is added by
// the sender and subtracted by the receiver, so they cancel if all counts fit.
func pairHash(from, to, count int) uint64 {
	h := uint64(count)
	for _, v := range [...]int{from, to, 0} {
		h = (h ^ h>>31 + uint64(v) + 1) * 0x9e3779b97f4a7c15
	}
	return h ^ h>>29
}

// compareTexts shows the different calls. It blames the ranks whose calls are
// invalid if there are any, and otherwise those outside the majority.
func compareTexts(own string, size int, gather AllGather) (*fault.Fault, error) {
	all, padded := make([]byte, textLen*size), make([]byte, textLen)
	copy(padded, own)
	if err := gather(all, padded); err != nil {
		return nil, err
	}
	var texts, clauses []string
	ranks := map[string][]int{}
	for r := range size {
		text := strings.ToValidUTF8(string(bytes.TrimRight(all[r*textLen:][:textLen], "\x00")), "")
		if ranks[text] == nil {
			texts = append(texts, text)
		}
		ranks[text] = append(ranks[text], r)
	}
	var bad, few []int
	for _, text := range texts {
		if strings.HasPrefix(text, "an "+collective.ErrInvalid.Error()) {
			bad = append(bad, ranks[text]...)
		} else if 2*len(ranks[text]) <= size {
			few = append(few, ranks[text]...)
		}
		clauses = append(clauses, fault.Have(ranks[text])+" "+text)
	}
	if bad == nil {
		bad = few
	}
	if slices.Sort(bad); len(clauses) > 6 {
		clauses = append(clauses[:6], fmt.Sprintf("and there are %d other versions", len(texts)-6))
	}
	return mismatch(bad, strings.Join(clauses, ", ")), nil
}

// compareCounts shows the first pair of ranks whose AllToAll counts do not fit.
func compareCounts(c tensor.Call, size int, gather AllGather) (*fault.Fault, error) {
	var own []byte
	for _, n := range slices.Concat(c.SendCounts, c.RecvCounts) {
		own = wire.AppendUint64(own, uint64(n))
	}
	all := make([]byte, len(own)*size)
	if err := gather(all, own); err != nil {
		return nil, err
	}
	count := func(rank, i int) uint64 { return wire.Uint64(all[rank*len(own)+8*i:]) }
	for from := range size {
		for to := range size {
			if sent, expected := count(from, to), count(to, size+from); sent != expected {
				text := fmt.Sprintf("rank %d sends %d %v to rank %d, which expects %d", from, sent, c.Src.DType, to, expected)
				return mismatch(slices.Compact([]int{min(from, to), max(from, to)}), text), nil
			}
		}
	}
	return mismatch(nil, "the counts sent are not those expected"), nil
}

func mismatch(blamed []int, text string) *fault.Fault {
	return fault.New(collective.ErrMismatch, blamed, "%v: %s", collective.ErrMismatch, text)
}
