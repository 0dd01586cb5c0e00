package main

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"

	"github.com/huddle/huddle/examples/internal/fashion"
)

// This file is an ordinary neural network, and knows nothing of ranks.

const (
	hidden     = 128
	parameters = (fashion.Pixels+1)*hidden + (hidden+1)*fashion.Classes
)

// layer computes x*weights + bias.
type layer struct {
	weights blas32.General
	bias    []float32
}

// network is a 784-128-10 perceptron. It is a view of one flat slice, so that a
// single collective can move all its parameters, or all their gradients.
type network struct{ first, second layer }

func view(flat []float32) network {
	next := func(in, out int) layer {
		l := layer{blas32.General{Rows: in, Cols: out, Stride: out, Data: flat[:in*out]}, flat[in*out:][:out]}
		flat = flat[(in+1)*out:]
		return l
	}
	return network{next(fashion.Pixels, hidden), next(hidden, fashion.Classes)}
}

func (n network) randomize(rng *rand.Rand) {
	for _, l := range []layer{n.first, n.second} {
		for i := range l.weights.Data {
			l.weights.Data[i] = float32(rng.NormFloat64() / math.Sqrt(float64(l.weights.Rows)))
		}
	}
}

// forward returns the chosen images, their hidden activations and their scores,
// one image to a row.
func (n network) forward(set fashion.Set, images []int) (x, h, scores blas32.General) {
	x = matrix(len(images), fashion.Pixels)
	for i, image := range images {
		set.Image(row(x, i), image)
	}
	h = n.first.apply(x)
	for i, v := range h.Data {
		h.Data[i] = max(v, 0)
	}
	return x, h, n.second.apply(h)
}

// correct counts the images whose highest score is for their label.
func (n network) correct(set fashion.Set, images []int) (count int) {
	_, _, scores := n.forward(set, images)
	for i, image := range images {
		if s := row(scores, i); slices.Index(s, slices.Max(s)) == int(set.Labels[image]) {
			count++
		}
	}
	return count
}

// backward returns the cross-entropy loss summed over the images, and adds its
// gradient to grad.
func (n network) backward(grad network, set fashion.Set, images []int) (loss float32) {
	x, h, delta := n.forward(set, images)
	for i, image := range images {
		p, label := row(delta, i), set.Labels[image]
		softmax(p)
		loss -= float32(math.Log(float64(p[label])))
		p[label]--
	}
	grad.second.accumulate(h, delta)

	back := matrix(len(images), hidden)
	blas32.Gemm(blas.NoTrans, blas.Trans, 1, delta, n.second.weights, 0, back)
	for i, v := range h.Data {
		if v == 0 {
			back.Data[i] = 0
		}
	}
	grad.first.accumulate(x, back)
	return loss
}

func (l layer) apply(x blas32.General) blas32.General {
	y := matrix(x.Rows, len(l.bias))
	for i := range y.Rows {
		copy(row(y, i), l.bias)
	}
	blas32.Gemm(blas.NoTrans, blas.NoTrans, 1, x, l.weights, 1, y)
	return y
}

// accumulate adds to l the gradient of a layer whose input was x and whose output
// has the gradient delta.
func (l layer) accumulate(x, delta blas32.General) {
	blas32.Gemm(blas.Trans, blas.NoTrans, 1, x, delta, 1, l.weights)
	for i, v := range delta.Data {
		l.bias[i%len(l.bias)] += v
	}
}

func softmax(scores []float32) {
	top, sum := slices.Max(scores), float32(0)
	for i, s := range scores {
		scores[i] = float32(math.Exp(float64(s - top)))
		sum += scores[i]
	}
	for i := range scores {
		scores[i] /= sum
	}
}

func matrix(rows, cols int) blas32.General {
	return blas32.General{Rows: rows, Cols: cols, Stride: cols, Data: make([]float32, rows*cols)}
}

func row(m blas32.General, i int) []float32 { return m.Data[i*m.Stride:][:m.Cols] }
