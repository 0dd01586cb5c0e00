//go:build linux && cgo

package main

// #include "shim.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unsafe"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/internal/machine/buffer"
	"github.com/huddle/huddle/internal/machine/kernel"
	"github.com/huddle/huddle/internal/op"
)

var kinds = [...]layout.Kind{
	C.HUDDLE_BARRIER: layout.Barrier, C.HUDDLE_BROADCAST: layout.Broadcast, C.HUDDLE_ALLREDUCE: layout.AllReduce,
	C.HUDDLE_REDUCE: layout.Reduce, C.HUDDLE_REDUCE_SCATTER: layout.ReduceScatter, C.HUDDLE_SCAN: layout.Scan,
	C.HUDDLE_ALLGATHER: layout.AllGather, C.HUDDLE_GATHER: layout.Gather, C.HUDDLE_SCATTER: layout.Scatter, C.HUDDLE_ALLTOALL: layout.AllToAll,
}

// A translation is a huddle_call as the engine takes it. It copies all that describes the call,
// into memory that the next call can use again.
type translation struct {
	label                op.Label
	dstPieces, srcPieces [][]byte
	dstCounts, srcCounts []int
}

// translate sets the zero call to from. It leaves a field that means nothing in Go in
// call.Invalid, so that the peers learn of it. Package op checks all the rest.
func (t *translation) translate(call *op.Call, from *C.checked_call, c *collective.Comm) {
	if label := unsafe.String((*byte)(unsafe.Pointer(from.call.label)), from.label_length); label != "" {
		if label != t.label.Text {
			t.label = op.NewLabel(strings.Clone(label))
		}
		call.Label = t.label
	}
	call.Kind = layout.Barrier
	kind := from.call.kind
	known := kind != 0 && int(kind) < len(kinds)
	if known {
		call.Kind = kinds[kind]
	}
	switch {
	case from.call.invalid != nil:
		call.Invalid = errors.New(C.GoString(from.call.invalid))
	case !known:
		call.Invalid = fmt.Errorf("%d is not a huddle_kind", kind)
	case call.Kind != layout.Barrier:
		call.Invalid = t.setData(call, &from.call, c)
	}
}

// setData is the part of translate that a barrier lacks.
func (t *translation) setData(call *op.Call, from *C.huddle_call, c *collective.Comm) (err error) {
	if call.Type, err = typeOf(from._type); err != nil {
		return err
	}
	call.Op, call.Root = kernel.Op(min(from.op, math.MaxUint8)), int(from.root)
	call.Each, call.Scale = from.each != 0, float64(from.scale)
	if from.combine != nil {
		call.Combine = combiner{C.combine_of(from), call.Type.Elem.Size()}
	}
	if from.dst_type != 0 {
		if call.Into, err = typeOf(from.dst_type); err != nil {
			return err
		}
	}
	if from.dst_counts != nil || from.src_counts != nil {
		if err := t.setCounts(call, from, c.Size()); err != nil {
			return err
		}
	}
	hasDst, hasSrc := op.Uses(call.Kind, call.Root == c.Rank())
	if hasDst {
		err = setBuffer(&call.Dst, &t.dstPieces, from.dst, from.dst_count, from.dst_pieces, from.dst_piece_count, cmp.Or(call.Into, call.Type))
	}
	switch {
	case err != nil || !hasSrc:
		return err
	case from.src_pieces == from.dst_pieces && call.Dst.Pieces.Len() > 0 && from.src_piece_count == from.dst_piece_count:
		call.Src.Pieces = call.Dst.Pieces // The checks then look at the list once.
		return nil
	}
	return setBuffer(&call.Src, &t.srcPieces, from.src, from.src_count, from.src_pieces, from.src_piece_count, call.Type)
}

// setBuffer sets b to a caller's data, or else to its list of pieces, which it copies to room.
func setBuffer(b *op.Buffer, room *[][]byte, data unsafe.Pointer, count C.size_t, list *C.huddle_piece, length C.size_t, t *op.Type) (err error) {
	switch {
	case list == nil && length == 0:
		b.Len = int(count)
		b.Data, err = memory(data, count, t)
		return err
	case list == nil:
		return fmt.Errorf("a list of %d pieces is null", length)
	case length > math.MaxInt32:
		return fmt.Errorf("no buffer has %d pieces", length)
	}
	given, pieces := unsafe.Slice(list, length), slices.Grow((*room)[:0], int(length))[:length]
	for i := range given {
		// Go must not load a pointer that points nowhere, as an empty piece's may.
		var data unsafe.Pointer
		if given[i].count > 0 && *(*uintptr)(unsafe.Pointer(&given[i].data)) >= C.lowest_address {
			data = given[i].data
		}
		if pieces[i], err = memory(data, given[i].count, t); err != nil {
			return err
		}
	}
	*room, *b = pieces, op.List(pieces)
	return nil
}

func (t *translation) setCounts(call *op.Call, from *C.huddle_call, size int) error {
	switch dst, src := copyCounts(&t.dstCounts, from.dst_counts, size), copyCounts(&t.srcCounts, from.src_counts, size); {
	case call.Kind == layout.AllToAll && dst != nil && src != nil:
		call.Counts, call.SendCounts = dst, src
	case call.Kind.Scatters() && dst == nil:
		call.Counts = src
	case call.Kind.Gathers() && src == nil:
		call.Counts = dst
	default:
		return fmt.Errorf("%v does not take these counts; see huddle_kind", call.Kind)
	}
	call.Kind = op.WithCounts(call.Kind)
	return nil
}

func copyCounts(room *[]int, list *C.size_t, size int) []int {
	if list == nil {
		return nil
	}
	*room = append((*room)[:0], unsafe.Slice((*int)(unsafe.Pointer(list)), size)...)
	return *room
}

type combiner struct {
	function C.callback
	size     int // of an element
}

func (f combiner) Combine(acc, next []byte) {
	C.call_combine(f.function, buffer.Pointer(acc), buffer.Pointer(next), C.size_t(len(acc)/f.size))
}

//export goDo
func goDo(id C.uintptr_t, from *C.checked_call) C.huddle_status {
	return on(id, func(c *collective.Comm) error {
		var call op.Call
		ctx := pollerFor(from.call.timeout)
		ctx.room.translate(&call, from, c)
		var err error
		if from.background != 0 {
			err = (*engine.Comm)(c).DoBeside(ctx, &call)
		} else {
			err = (*engine.Comm)(c).Do(ctx, &call)
		}
		ctx.release()
		return err
	})
}

//export goStart
func goStart(id C.uintptr_t, from *C.checked_call, out *C.uintptr_t) C.huddle_status {
	return begin(id, out, func(c *engine.Comm, w *work) error {
		var call op.Call
		ctx := pollerFor(from.call.timeout)
		ctx.room.translate(&call, from, (*collective.Comm)(c))
		do := func(ctx context.Context, lent *engine.Comm) error {
			return abortOnPanic(lent, func() error { return lent.Do(ctx, &call) })
		}
		if bytesIn(&call.Dst)+bytesIn(&call.Src) > heldBytes {
			w.Work = c.Start(ctx, func(inner context.Context, lent *engine.Comm) error {
				defer ctx.release()
				return do(inner, lent)
			})
			return nil
		}
		var run func()
		w.Work, run = c.Prepare(ctx, do)
		w.hold(c, run, ctx.release)
		return nil
	})
}

func bytesIn(b *op.Buffer) int {
	n := len(b.Data)
	for i := range b.Pieces.Len() {
		n += len(b.Pieces.At(i))
	}
	return n
}
