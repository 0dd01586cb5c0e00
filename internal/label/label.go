// Package label keeps the name of a call in its context, where package collective
// compares it and the layers above add to it.
package label

import (
	"context"
	"encoding/binary"
)

type key struct{}

// A Label is a name, with a hash of it that is the same in every process. The zero
// value is the empty name.
type Label struct {
	Text   string
	Digest uint64
}

// With returns a context whose label is text, whatever it was before.
func With(ctx context.Context, text string) context.Context {
	l := &Label{Text: text}
	for rest := text; rest != ""; {
		var word [8]byte
		n := copy(word[:7], rest)
		word[7], rest = byte(n), rest[n:]
		l.Digest = Mix(l.Digest, binary.LittleEndian.Uint64(word[:]))
	}
	return context.WithValue(ctx, key{}, l)
}

// Of returns the label of ctx.
func Of(ctx context.Context) Label {
	if l, ok := ctx.Value(key{}).(*Label); ok {
		return *l
	}
	return Label{}
}

// Within returns one name that holds the label of ctx and inner, either of which may
// be empty.
func Within(ctx context.Context, inner string) string {
	outer := Of(ctx).Text
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + ": " + inner
}

// Mix folds v into the digest h. The constants are those of the SplitMix64 generator.
func Mix(h, v uint64) uint64 {
	h = (h ^ v) + 0x9e3779b97f4a7c15
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}
