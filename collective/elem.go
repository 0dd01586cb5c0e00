package collective

import (
	"reflect"
	"sync"

	"github.com/huddle/huddle/internal/buffer"
	"github.com/huddle/huddle/internal/kernel"
	"github.com/huddle/huddle/internal/layout"
)

// An elem is all that the core knows of an element type.
type elem struct {
	id      layout.Elem
	number  kernel.Type  // 0 if it is not a Number
	refused reflect.Type // the type, if it cannot be shared
}

func elemOf[T any]() elem {
	t, number := reflect.TypeFor[T](), kernel.TypeOf[T]()
	kind := t.Kind()
	switch {
	case number == kernel.Float16:
		kind = layout.Float16
	case number == kernel.BFloat16:
		kind = layout.BFloat16
	case number == 0 && (t.Size() > layout.MaxElemSize || holdsPointers(t)):
		return elem{refused: t}
	}
	return elem{id: layout.NewElem(kind, int(t.Size())), number: number}
}

// problem says why a refused type cannot be shared.
func (e elem) problem() string {
	if holdsPointers(e.refused) {
		return "element type " + e.refused.String() + " holds pointers, which mean nothing to another process"
	}
	return "element type " + e.refused.String() + " is 128 MiB or larger"
}

// pointerStructs remembers holdsPointers for structs, because walking their
// fields allocates.
var pointerStructs sync.Map

func holdsPointers(t reflect.Type) bool {
	switch kind := t.Kind(); kind {
	case reflect.Array:
		return t.Len() > 0 && holdsPointers(t.Elem())
	case reflect.Struct:
		if known, ok := pointerStructs.Load(t); ok {
			return known.(bool)
		}
		holds := false
		for i := range t.NumField() {
			holds = holds || holdsPointers(t.Field(i).Type)
		}
		pointerStructs.Store(t, holds)
		return holds
	default:
		return kind > reflect.Complex128
	}
}

// A slice is a caller's slice with its type erased. The count cannot be derived
// from the bytes, because an element may have no size.
type slice struct {
	bytes []byte
	count int
}

func sliceOf[T any](s []T) slice { return slice{buffer.Bytes(s), len(s)} }
