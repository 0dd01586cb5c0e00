package collective

import (
	"context"
	"encoding/binary"

	"github.com/huddle/huddle/internal/fault"
)

type labelKey = fault.LabelKey

type callLabel struct {
	text   string
	digest uint64
}

func (l *callLabel) String() string { return l.text }

// WithLabel returns a context that gives a name, such as a tensor's, to the
// collectives called with it. Ranks must agree on the name as on the rest of the
// call, which catches two buffers of one size being passed in a different order.
// The empty label is the same as none.
func WithLabel(ctx context.Context, label string) context.Context {
	l := &callLabel{text: label}
	for rest := label; rest != ""; {
		var word [8]byte
		n := copy(word[:7], rest)
		word[7], rest = byte(n), rest[n:]
		l.digest = mix(l.digest, binary.LittleEndian.Uint64(word[:]))
	}
	return context.WithValue(ctx, labelKey{}, l)
}

// mix folds v into the hash h, the same way in every process. The constants are
// those of the SplitMix64 generator.
func mix(h, v uint64) uint64 {
	h = (h ^ v) + 0x9e3779b97f4a7c15
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}
