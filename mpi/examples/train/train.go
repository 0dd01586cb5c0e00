package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/ddp"
	"github.com/huddle/huddle/collective/tensor"
)

// This file knows nothing of MPI or of hosts: it runs on any Group.

const (
	features  = 32
	batchSize = 101 // over all ranks
	steps     = 100
	rate      = 0.1
)

// A model predicts weights·x + bias[0].
type model struct{ weights, bias []float32 }

func newModel() model { return model{make([]float32, features), make([]float32, 1)} }

func (m model) tensors() tensor.Model {
	return tensor.Model{{Name: "weights", Tensor: tensor.Of(m.weights)}, {Name: "bias", Tensor: tensor.Of(m.bias)}}
}

// sample returns the ith example of a made-up data set.
func sample(i int) (x [features]float32, y float32) {
	rng := rand.New(rand.NewPCG(1, uint64(i)))
	for j := range x {
		x[j] = float32(rng.NormFloat64())
		y += x[j] * float32(j%5-2)
	}
	return x, y + 3 + 0.1*float32(rng.NormFloat64())
}

// backward returns the squared error summed over samples lo to hi, and sets grad to
// the gradient of half of it.
func (m model) backward(grad model, lo, hi int) (loss float32) {
	clear(grad.weights)
	clear(grad.bias)
	for i := lo; i < hi; i++ {
		x, y := sample(i)
		miss := m.bias[0] - y
		for j, w := range m.weights {
			miss += w * x[j]
		}
		for j := range x {
			grad.weights[j] += miss * x[j]
		}
		grad.bias[0] += miss
		loss += miss * miss
	}
	return loss
}

func train(ctx context.Context, g *tensor.Group) error {
	m, grad := newModel(), newModel()
	reducer, err := ddp.New(ctx, g, m.tensors(), grad.tensors(), ddp.Options{})
	if err != nil {
		return err
	}
	lo, hi := collective.Shard(batchSize, g.Rank(), g.Size())
	loss := []float32{0}
	for step := range steps {
		_, err := reducer.Step(ctx, hi-lo, func(func(int)) error {
			loss[0] = m.backward(grad, step*batchSize+lo, step*batchSize+hi)
			return nil
		})
		if err != nil {
			return err
		}
		for j := range m.weights {
			m.weights[j] -= rate * grad.weights[j]
		}
		m.bias[0] -= rate * grad.bias[0]
	}

	copies, err := g.AllGather(ctx, tensor.Of(slices.Concat(m.weights, m.bias)))
	if err != nil {
		return err
	}
	if slices.ContainsFunc(copies, func(t tensor.Tensor) bool { return !slices.Equal(t.Data, copies[0].Data) }) {
		return fmt.Errorf("train: the %d ranks ended with different parameters", g.Size())
	}
	if err := g.AllReduce(ctx, collective.Sum, tensor.Of(loss)); err != nil {
		return err
	}
	if g.Rank() == 0 {
		fmt.Printf("mean squared error %.4f, with identical parameters on all %d ranks\n", loss[0]/batchSize, g.Size())
	}
	return nil
}
