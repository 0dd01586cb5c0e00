package ddp_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/ddp"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/launch"
)

// A line is the model y = w*x + b, with the gradients of its squared error.
type line struct{ w, b, dw, db [1]float32 }

// backward sets the gradients to their sums over a batch.
func (m *line) backward(batch []sample) {
	m.dw[0], m.db[0] = 0, 0
	for _, s := range batch {
		miss := m.w[0]*s.x + m.b[0] - s.y
		m.dw[0] += miss * s.x
		m.db[0] += miss
	}
}

func (m *line) descend(rate float32) {
	m.w[0] -= rate * m.dw[0]
	m.b[0] -= rate * m.db[0]
}

type sample struct{ x, y float32 }

// batches returns samples of y = 3x + 1. The last batch is short.
func batches() [][]sample {
	all := make([][]sample, 101)
	for i := range 1002 {
		x := float32(i%7-3) / 2
		all[i/10] = append(all[i/10], sample{x, 3*x + 1})
	}
	return all
}

// This is the loop that the other examples spread over several ranks.
func Example_oneProcess() {
	m := new(line)
	for _, batch := range batches() {
		m.backward(batch)
		m.descend(0.2 / float32(len(batch)))
	}
	fmt.Printf("y = %.3fx + %.3f\n", m.w[0], m.b[0])
	// Output: y = 3.000x + 1.000
}

func (m *line) tensors() (params, grads tensor.Model) {
	params = tensor.Model{{Name: "w", Tensor: tensor.Of(m.w[:])}, {Name: "b", Tensor: tensor.Of(m.b[:])}}
	grads = tensor.Model{{Name: "w", Tensor: tensor.Of(m.dw[:])}, {Name: "b", Tensor: tensor.Of(m.db[:])}}
	return params, grads
}

func train(ctx context.Context, c *collective.Comm) error {
	g, m := tensor.NewGroup(tensor.Shared(c)), new(line)
	params, grads := m.tensors()
	r, err := ddp.New(ctx, g, params, grads, ddp.Options{})
	if err != nil {
		return err
	}
	for _, batch := range batches() {
		lo, hi := collective.Shard(len(batch), g.Rank(), g.Size())
		m.backward(batch[lo:hi])
		if _, err := r.Step(ctx, hi-lo, nil); err != nil {
			return err
		}
		m.descend(0.2)
	}
	if g.Rank() == 0 {
		fmt.Printf("y = %.3fx + %.3f\n", m.w[0], m.b[0])
	}
	return nil
}

func Example() {
	if err := collective.Run(context.Background(), 3, train); err != nil {
		log.Fatal(err)
	}
	// Output: y = 3.000x + 1.000
}

func Example_processes() {
	launch.Main(3, train)
}

// Here each rank has data of its own, and they run out at different times.
func ExampleReducer_Step() {
	err := collective.Run(context.Background(), 2, func(ctx context.Context, c *collective.Comm) error {
		m, mine := new(line), batches()[:1+2*c.Rank()]
		params, grads := m.tensors()
		r, err := ddp.New(ctx, tensor.NewGroup(tensor.Shared(c)), params, grads, ddp.Options{})
		if err != nil {
			return err
		}
		for {
			var batch []sample
			if len(mine) > 0 {
				batch, mine = mine[0], mine[1:]
			}
			total, err := r.Step(ctx, len(batch), func(ready func(i int)) error {
				m.backward(batch)
				ready(1) // In a deep model, call it after each layer.
				ready(0)
				return nil
			})
			if err != nil || total == 0 {
				return err
			}
			m.descend(0.2)
			if c.Rank() == 0 {
				fmt.Println(total, "samples")
			}
		}
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// 20 samples
	// 10 samples
	// 10 samples
}

// A trainee is all that must be equal on every rank. An optimizer's state belongs here too.
type trainee struct {
	line
	step [1]int64
}

// resume trains from rank 0's state until that many steps are done or a call fails.
func (t *trainee) resume(ctx context.Context, c *collective.Comm, steps int64) error {
	g := tensor.NewGroup(tensor.Shared(c)) // Not closed here: that would close c.
	m := *t                                // If New fails, it may leave m half copied.
	params, grads := m.tensors()
	params = append(params, tensor.Named{Name: "step", Tensor: tensor.Of(m.step[:])})
	r, err := ddp.New(ctx, g, params, grads, ddp.Options{})
	if err != nil {
		return err
	}
	defer func() { *t = m }()
	for all := batches(); m.step[0] < steps; m.step[0]++ {
		batch := all[m.step[0]]
		lo, hi := collective.Shard(len(batch), g.Rank(), g.Size())
		m.backward(batch[lo:hi])
		if _, err := r.Step(ctx, hi-lo, nil); err != nil {
			return err
		}
		m.descend(0.2)
	}
	return nil
}

// survive goes on without the ranks that are lost. It closes c.
func (t *trainee) survive(ctx context.Context, c *collective.Comm, steps int64) error {
	defer func() { c.Close() }()
	for {
		if err := t.resume(ctx, c, steps); !errors.Is(err, collective.ErrPeerLost) {
			return err
		}
		survivors, err := c.Shrink(ctx)
		if err != nil {
			return err
		}
		c.Close()
		c = survivors
	}
}

// Rank 0 leaves after three steps, and the others finish without it.
func Example_recovery() {
	err := collective.Run(context.Background(), 3, func(ctx context.Context, c *collective.Comm) error {
		t, rank := new(trainee), c.Rank()
		if rank == 0 {
			return t.survive(ctx, c, 3)
		}
		err := t.survive(ctx, c, 101)
		if rank == 1 {
			fmt.Printf("y = %.3fx + %.3f after %d steps\n", t.w[0], t.b[0], t.step[0])
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: y = 3.000x + 1.000 after 101 steps
}
