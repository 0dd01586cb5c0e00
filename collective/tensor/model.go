package tensor

import "fmt"

// Named is a tensor with a name.
type Named struct {
	Name   string
	Tensor Tensor
}

// A Model is an ordered set of tensors, each with a name of its own.
type Model []Named

// Get returns the tensor with that name. It fails unless there is exactly one.
func (m Model) Get(name string) (Tensor, error) {
	var t Tensor
	found := 0
	for _, n := range m {
		if n.Name == name {
			t = n.Tensor
			found++
		}
	}
	switch found {
	case 0:
		return Tensor{}, fmt.Errorf("tensor: the model has no tensor named %q", name)
	case 1:
		return t, nil
	}
	return Tensor{}, fmt.Errorf("tensor: the model has %d tensors named %q", found, name)
}

// Bind returns c as a call on the tensor with that name. The name becomes the
// label, and the tensor stands for Src and Dst wherever c leaves them out. If
// [Model.Get] fails the call is invalid, so that doing it fails on every rank.
func (m Model) Bind(name string, c Call) Call {
	t, err := m.Get(name)
	if err != nil {
		c.Invalid = err
	}
	if c.Src.IsZero() {
		c.Src = t
	}
	if c.Dst.IsZero() {
		c.Dst = t
	}
	c.Label = name
	return c
}

// Tensors returns the tensors in order, as a [Group]'s fused calls take them.
func (m Model) Tensors() []Tensor {
	ts := make([]Tensor, len(m))
	for i, n := range m {
		ts[i] = n.Tensor
	}
	return ts
}
