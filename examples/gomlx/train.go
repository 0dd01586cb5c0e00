package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/tensors"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/ddp"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/examples/internal/fashion"
)

const batchSize = 128 // over all ranks

// run is the life of one rank. Only rank 0 writes to out.
func run(ctx context.Context, c *collective.Comm, data fashion.Data, epochs uint, out io.Writer) error {
	if c.Rank() != 0 {
		out = io.Discard
	}
	// Left to itself, every rank's backend may try to use the whole machine. The
	// seeds differ, so it is ddp that gives the ranks the same first weights.
	cpus := min(runtime.GOMAXPROCS(0), max(1, runtime.NumCPU()/c.Size()))
	m, err := newModel(int64(c.Rank()+1), cpus)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "training on %d images with %d ranks\n", data.Train.Len(), c.Size())
	if err := train(ctx, c, m, data.Train, epochs, out); err != nil {
		return err
	}
	return report(ctx, c, m, data.Test, out)
}

func train(ctx context.Context, c *collective.Comm, m *model, set fashion.Set, epochs uint, out io.Writer) error {
	// GoMLX lends a tensor's memory only during a callback, and ddp works in the
	// background. So ddp gets a slice of its own for each variable and gradient.
	var (
		values, sums  [][]float32
		params, grads tensor.Model
	)
	for i, v := range m.weights {
		values = append(values, tensors.MustCopyFlatData[float32](v.MustValue()))
		sums = append(sums, make([]float32, v.Shape().Size()))
		params = append(params, tensor.Named{Name: v.ScopeAndName(), Tensor: tensor.Of(values[i], v.Shape().Dimensions...)})
		grads = append(grads, tensor.Named{Name: v.ScopeAndName(), Tensor: tensor.Of(sums[i], v.Shape().Dimensions...)})
	}
	reducer, err := ddp.New(ctx, tensor.NewGroup(tensor.Shared(c)), params, grads, ddp.Options{})
	if err != nil {
		return err
	}
	for i, v := range m.weights { // values now holds rank 0's weights.
		if err := tensors.AssignFlatData(v.MustValue(), values[i]); err != nil {
			return err
		}
	}

	rng := rand.New(rand.NewPCG(1, 0)) // Every rank draws the same batches.
	for epoch := range epochs {
		loss := []float32{0}
		for batch := range slices.Chunk(rng.Perm(set.Len()), batchSize) {
			mine := shard(c, batch)
			_, err := reducer.Step(ctx, len(mine), func(ready func(int)) error {
				if len(mine) == 0 {
					return nil
				}
				results, err := m.backward.Exec(inputs(set, mine))
				if err != nil {
					return err
				}
				loss[0] += tensors.ToScalar[float32](results[0])
				for i, grad := range slices.Backward(results[1:]) {
					tensors.MustConstFlatData(grad, func(flat []float32) { copy(sums[i], flat) })
					ready(i)
				}
				return nil
			})
			if err != nil {
				return err
			}
			// The sums have become means over the whole batch.
			means := make([]any, len(sums))
			for i, v := range m.weights {
				means[i] = tensors.FromFlatDataAndDimensions(sums[i], v.Shape().Dimensions...)
			}
			if _, err := m.update.Exec(means...); err != nil {
				return err
			}
		}
		if err := collective.AllReduce(ctx, c, loss, collective.Sum); err != nil {
			return err
		}
		fmt.Fprintf(out, "epoch %2d of %d  loss %.3f\n", epoch+1, epochs, loss[0]/float32(set.Len()))
	}
	return nil
}

// shard returns this rank's part of a list of images.
func shard(c *collective.Comm, images []int) []int {
	lo, hi := collective.Shard(len(images), c.Rank(), c.Size())
	return images[lo:hi]
}
