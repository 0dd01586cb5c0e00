package main

import (
	"fmt"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/layers"
	"github.com/gomlx/gomlx/pkg/ml/layers/activations"
	mltrain "github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"

	"github.com/huddle/huddle/examples/internal/fashion"
)

// A model is a GoMLX classifier that knows nothing of other ranks. Its training
// step is cut in two, so that the gradients can be averaged in between.
type model struct {
	weights []*mlctx.Variable

	backward *mlctx.Exec // from images and labels to the sums of the loss and of each gradient
	update   *mlctx.Exec // takes a gradient for each of the weights
	score    *mlctx.Exec // from images and labels to the number that it gets right
}

// newModel returns a model with random weights, on GoMLX's pure-Go backend.
func newModel(seed int64, parallelism int) (*model, error) {
	// Operations that run side by side can fill a small pool of workers, and then
	// deadlock as each waits for another worker. So run them one at a time.
	backend, err := simplego.New(fmt.Sprint("ops_sequential,parallelism=", parallelism))
	if err != nil {
		return nil, err
	}
	vars := mlctx.New()
	if err := vars.SetRNGStateFromSeed(seed); err != nil {
		return nil, err
	}
	// Variables come into being when a graph first uses them.
	if _, err := mlctx.ExecOnce(backend, vars, logits, [][]float32{make([]float32, fashion.Pixels)}); err != nil {
		return nil, err
	}
	m := &model{}
	for v := range vars.IterVariables() {
		if v.Trainable {
			m.weights = append(m.weights, v)
		}
	}
	m.backward = mlctx.MustNewExec(backend, vars.Reuse(), backwardGraph)
	m.update = mlctx.MustNewExec(backend, vars, m.updateGraph)
	m.score = mlctx.MustNewExec(backend, vars.Reuse(), scoreGraph)
	return m, nil
}

func logits(vars *mlctx.Context, images *graph.Node) *graph.Node {
	hidden := activations.Relu(layers.DenseWithBias(vars.In("hidden"), images, 64))
	return layers.DenseWithBias(vars.In("output"), hidden, fashion.Classes)
}

func backwardGraph(vars *mlctx.Context, images, labels *graph.Node) []*graph.Node {
	mean := losses.SparseCategoricalCrossEntropyLogits([]*graph.Node{labels}, []*graph.Node{logits(vars, images)})
	// Package ddp takes sums, so that shards of unequal size get their due weight.
	sum := graph.MulScalar(mean, images.Shape().Dim(0))
	return append([]*graph.Node{sum}, vars.BuildTrainableVariablesGradientsGraph(sum)...)
}

func (m *model) updateGraph(vars *mlctx.Context, grads []*graph.Node) {
	for _, v := range m.weights {
		v.ValueGraph(grads[0].Graph()) // An optimizer sees only the variables that its graph uses.
	}
	adam := optimizers.Adam().LearningRate(0.002).Done()
	adam.(mltrain.OptimizeWithGradients).UpdateGraphWithGradients(vars, grads, dtypes.Float32)
}

func scoreGraph(vars *mlctx.Context, images, labels *graph.Node) *graph.Node {
	guesses := graph.ArgMax(logits(vars, images), -1, dtypes.Int32)
	right := graph.Equal(guesses, graph.Squeeze(labels, -1))
	return graph.ReduceAllSum(graph.ConvertDType(right, dtypes.Int32))
}

// inputs returns the chosen images, and their labels.
func inputs(set fashion.Set, chosen []int) (images, labels *tensors.Tensor) {
	pixels, classes := make([]float32, len(chosen)*fashion.Pixels), make([]int32, len(chosen))
	for i, index := range chosen {
		set.Image(pixels[i*fashion.Pixels:], index)
		classes[i] = int32(set.Labels[index])
	}
	return tensors.FromFlatDataAndDimensions(pixels, len(chosen), fashion.Pixels),
		tensors.FromFlatDataAndDimensions(classes, len(chosen), 1)
}
