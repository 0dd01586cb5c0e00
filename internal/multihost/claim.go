// Package multihost is what the backends that span hosts have in common: comparing the
// ranks' calls, saying why one has failed, and cutting tensors into pieces. It lies
// above package tensor, and is here so that module mpi can import it.
//
// Ranks first compare digests, in whatever way suits the backend. Only if those
// differ do they exchange words, with [Claim.Explain].
package multihost

import (
	"bytes"

	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/op"
)

// A Claim is what one rank says about its collective.
type Claim struct {
	Op      string
	Text    string // follows "rank 0 has"; equal on ranks that agree
	Culprit bool   // the call must fail whatever the other ranks say
	Invalid error  // what the culprit returns, if not the mismatch
}

// Split is the claim of a rank that calls Split.
var Split = Claim{Op: layout.Split.String(), Text: layout.Split.String()}

// Of returns a rank's claim for c.
func Of(c tensor.Call, rank, size int) Claim {
	if err := c.Check(rank, size); err != nil {
		return Claim{Op: c.Kind.String(), Text: op.DescribeInvalid(err), Culprit: true, Invalid: err}
	}
	return Claim{Op: c.Kind.String(), Text: c.String()}
}

// Digest returns a hash of the text that is the same in every process.
func (c Claim) Digest() uint64 { return op.NewLabel(c.Text).Digest }

// A record is a flag, and then a claim's text.
const (
	recordBytes = 512

	isCulprit = 1
	isInvalid = 2
)

// Explain returns this rank's refusal of a collective that every rank knows must
// fail. gather is an all-gather of equal parts; if it fails, that is the error.
func (c Claim) Explain(size int, gather func(dst, src []byte) error) error {
	mine, all := make([]byte, recordBytes), make([]byte, size*recordBytes)
	if c.Invalid != nil {
		mine[0] = isInvalid
	} else if c.Culprit {
		mine[0] = isCulprit
	}
	copy(mine[1:], op.Shorten(c.Text, recordBytes-1))
	if err := gather(all, mine); err != nil {
		return err
	}
	if c.Invalid != nil {
		return c.Invalid
	}

	var culprits []int
	texts, invalid := make([]string, size), false
	for r := range texts {
		record := all[r*recordBytes:][:recordBytes]
		if texts[r] = string(bytes.TrimRight(record[1:], "\x00")); record[0] != 0 {
			culprits, invalid = append(culprits, r), invalid || record[0] == isInvalid
		}
	}
	f := op.Mismatch(texts, op.Blame(texts, culprits))
	if invalid {
		f = f.Also(fault.ErrPeerInvalid)
	}
	return Error(c.Op, fault.Refusal(f))
}
