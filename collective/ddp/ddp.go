// Package ddp trains one model on many ranks, each with a copy of the parameters
// and its own part of every batch.
//
// [New] makes the copies equal. [Reducer.Step] then turns each rank's gradients
// into the mean over all ranks' samples, and moves them while the backward pass is
// still going. All ranks get the same bits, so the same update keeps their copies
// equal.
package ddp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/machine/buffer"
	ops "github.com/huddle/huddle/internal/op"
)

// Options tune a [Reducer], and ranks must agree on them. The zero value is
// a good start.
type Options struct {
	// BucketBytes is the most that a bucket holds, unless one gradient is larger.
	// Smaller buckets start moving earlier in the backward pass, and larger ones
	// take fewer collectives. 0 means 4 MiB.
	BucketBytes int
	// Transport is tensor.BFloat16 or tensor.Float16 to average float32 gradients in that
	// type, which halves the bytes moved. It rounds each rank's share, and then the result.
	// 0 and tensor.Float32 leave them as they are. Only means use it.
	//
	// bfloat16 has the range of float32 and 8 bits of precision. float16 has 11 bits but
	// ends at 65504, so each gradient travels times a power of two that the ranks choose
	// from its largest element. Nothing overflows, and an element becomes 0 only if it is
	// below about 1e-11 of that one. The conversions cost two passes over the gradients,
	// and float16 a third, so measure before using either on one machine.
	Transport tensor.DType
}

const defaultBucketBytes = 4 << 20

// A Reducer reduces one model's gradients. Its methods are collectives on the
// Group that it was made with. One that is called during another gets [collective.ErrInvalid]
// and takes no part. Ranks that use two Reducers in different orders get [collective.ErrMismatch].
type Reducer struct {
	g        *tensor.Group
	label    string // the same on all ranks, and no other Reducer's
	params   []tensor.Tensor
	buckets  []bucket // in the order in which they are reduced
	bucketOf []int    // by gradient; negative if it is frozen
	all      bucket   // every gradient that is not frozen
	integer  string   // names a gradient that has no mean, if there is one
	busy     atomic.Bool
}

// New checks that all ranks have the same model, copies rank 0's parameters to the others,
// and groups the gradients into buckets, from the last to the first.
//
// Each gradient has the name and the shape of a parameter, and memory of its own. A
// parameter is frozen if grads leaves it out or gives it the zero Tensor: it is copied, and
// takes no further part. New refuses a model in which all are.
//
// The Reducer keeps views of the tensors and works on them in place. On the [tensor.Shared]
// backend, peers can reach gradients that all lie in [collective.Alloc] memory without a
// copy, unless opts.Transport converts them. But if a bucket has 32 or more float32
// gradients of at most 2 KiB, Step packs those, which is faster.
//
// A fault in one rank's arguments fails New on every rank, and leaves g usable. If a rank is
// lost during New, the parameters are undefined.
func New(ctx context.Context, g *tensor.Group, params, grads tensor.Model, opts Options) (*Reducer, error) {
	opts.BucketBytes = cmp.Or(opts.BucketBytes, defaultBucketBytes)
	opts.Transport = cmp.Or(opts.Transport, tensor.Float32)
	if err := agree(ctx, g, params, grads, opts); err != nil {
		return nil, fmt.Errorf("ddp: comparing the ranks' models: %w", err)
	}
	id := []byte(rand.Text()[:10])
	if err := g.Broadcast(ctx, 0, tensor.Of(id)); err != nil {
		return nil, fmt.Errorf("ddp: naming the model: %w", err)
	}
	r := &Reducer{g: g, label: "Reducer " + string(id), params: params.Tensors(), bucketOf: make([]int, len(grads))}
	room := 0
	for i, grad := range slices.Backward(grads) {
		t := grad.Tensor
		if t.IsZero() {
			r.bucketOf[i] = -1
			continue
		}
		if len(r.buckets) == 0 || len(t.Data) > room {
			r.buckets, room = append(r.buckets, bucket{}), opts.BucketBytes
		}
		room -= len(t.Data)
		r.bucketOf[i] = len(r.buckets) - 1
	}
	// In the model's own order, gradients cut from one slice are one run of memory.
	for i, grad := range grads {
		if t := grad.Tensor; !t.IsZero() {
			wire := wireFor(t, opts.Transport)
			r.buckets[r.bucketOf[i]].add(t, wire)
			r.all.add(t, wire)
			if !hasMean(t.DType) {
				r.integer = fmt.Sprintf("gradient %q is %v", grad.Name, t)
			}
		}
	}
	for i := range r.buckets {
		b := &r.buckets[i]
		b.small = takePack(&b.wide)
	}
	if err := r.Broadcast(ctx, 0); err != nil {
		return nil, err
	}
	return r, nil
}

// Broadcast copies the root's parameters, frozen or not, to the other ranks: for
// instance after it has loaded a checkpoint.
func (r *Reducer) Broadcast(ctx context.Context, root int) error {
	if err := r.run(ctx, func(ctx context.Context) error { return r.g.Broadcast(ctx, root, r.params...) }); err != nil {
		return fmt.Errorf("ddp: copying the parameters: %w", err)
	}
	return nil
}

// Reduce replaces every gradient with its reduction over the ranks, in one fused
// call for each type. With [collective.Mean] every rank has the same weight; [Reducer.Step] gives
// every sample the same.
func (r *Reducer) Reduce(ctx context.Context, op tensor.Op) error {
	err := r.run(ctx, func(ctx context.Context) error {
		if op == collective.Mean {
			return r.all.mean(ctx, r.g)
		}
		return r.g.AllReduce(ctx, op, r.all.grads...)
	})
	if err != nil {
		return fmt.Errorf("ddp: reducing the gradients: %w", err)
	}
	return nil
}

// run runs the body of a method, unless another is running. It passes a context whose
// collectives match only this Reducer's own. Names and shapes would not do, since two models
// may have the same.
func (r *Reducer) run(ctx context.Context, body func(context.Context) error) error {
	if r.busy.Swap(true) {
		return fmt.Errorf("%w: another call of this Reducer has not returned", collective.ErrInvalid)
	}
	defer r.busy.Store(false)
	return body(collective.WithLabel(ctx, ops.Within(ctx, r.label)))
}

// agree compares the ranks' arguments with one labelled barrier for each tensor, so
// that a mismatch shows the first that differs, however long the model is.
func agree(ctx context.Context, g *tensor.Group, params, grads tensor.Model, opts Options) error {
	c := tensor.Call{Kind: tensor.Barrier, Invalid: check(params, grads, opts)}
	if c.Invalid != nil {
		return g.Do(ctx, c)
	}
	var labels []string
	for _, p := range params {
		labels = append(labels, fmt.Sprintf("parameter %s of %v", p.Name, p.Tensor))
	}
	for _, grad := range grads {
		if !grad.Tensor.IsZero() {
			labels = append(labels, fmt.Sprintf("gradient %s of %v", grad.Name, grad.Tensor))
		}
	}
	for _, c.Label = range append(labels, fmt.Sprintf("no more tensors, and options %+v", opts)) {
		if err := g.Do(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

// check returns what is wrong with one rank's arguments.
func check(params, grads tensor.Model, opts Options) error {
	if opts.BucketBytes < 0 {
		return fmt.Errorf("the option BucketBytes is %d", opts.BucketBytes)
	}
	if t := opts.Transport; t != tensor.Float32 && !isHalf(t) {
		return fmt.Errorf("the option Transport is %v; use bfloat16, float16 or float32", t)
	}
	byName, err := index("parameter", params, false)
	if err == nil {
		_, err = index("gradient", grads, true)
	}
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(grads, func(grad tensor.Named) bool { return !grad.Tensor.IsZero() }) {
		return errors.New("there are no gradients, so every parameter is frozen")
	}
	for _, grad := range grads {
		param, ok := byName[grad.Name]
		switch t := grad.Tensor; {
		case !ok:
			return fmt.Errorf("gradient %q has no parameter of that name", grad.Name)
		case !t.IsZero() && !slices.Equal(shapeOf(t), shapeOf(param)):
			return fmt.Errorf("gradient %q is %v, but its parameter is %v", grad.Name, t, param)
		}
	}
	return checkMemory(params, grads)
}

// checkMemory fails if a gradient overlaps a parameter or another gradient.
// Parameters may overlap each other, as tied weights do.
func checkMemory(params, grads tensor.Model) error {
	var extents buffer.Extents
	all := slices.Concat(params, grads)
	for i, n := range all {
		extents.Add(n.Tensor.Data, i >= len(params))
	}
	switch first, grad, found := extents.Find(); {
	case !found:
		return nil
	case first < len(params):
		return fmt.Errorf("gradient %q shares memory with parameter %q", all[grad].Name, all[first].Name)
	default:
		return fmt.Errorf("gradients %q and %q overlap; list a tied parameter's gradient once", all[first].Name, all[grad].Name)
	}
}

// index returns m by name, unless a name is repeated or a tensor is malformed.
func index(what string, m tensor.Model, mayFreeze bool) (map[string]tensor.Tensor, error) {
	byName := make(map[string]tensor.Tensor, len(m))
	for _, n := range m {
		if _, ok := byName[n.Name]; ok {
			return nil, fmt.Errorf("two %ss are named %q", what, n.Name)
		}
		if t := n.Tensor; t.Check() != nil && (!mayFreeze || !t.IsZero()) {
			return nil, fmt.Errorf("%s %q is %v, which does not fit its %d bytes", what, n.Name, t, len(t.Data))
		}
		byName[n.Name] = n.Tensor
	}
	return byName, nil
}

func shapeOf(t tensor.Tensor) []int {
	if len(t.Shape) == 0 {
		return []int{t.Len()}
	}
	return t.Shape
}
