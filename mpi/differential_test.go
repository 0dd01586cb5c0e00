package mpi

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/mpi/internal/native"
)

// random returns n whole numbers so small that four of them add and multiply exactly
// in any type. It avoids overflow, which Open MPI's vector code turns into saturation.
func random(rng *rand.Rand, d tensor.DType, n int) tensor.Tensor {
	data := make([]byte, 0, n*d.Size()+8) // Never nil, and never at another's address.
	for range n {
		v := int64(rng.IntN(7) - 3)
		bits := uint64(v)
		switch d {
		case tensor.Float32:
			bits = uint64(math.Float32bits(float32(v)))
		case tensor.Float64:
			bits = math.Float64bits(float64(v))
		case tensor.Uint8, tensor.Uint16, tensor.Uint32, tensor.Uint64:
			bits &= 3
		}
		data = binary.LittleEndian.AppendUint64(data, bits)[:len(data)+d.Size()]
	}
	return tensor.Tensor{DType: d, Data: data}
}

// randomCall draws its form from common, which is alike on all ranks, and its data from own.
func randomCall(common, own *rand.Rand, kind tensor.Kind, d tensor.DType, op tensor.Op, counted bool, rank, size int) tensor.Call {
	c := tensor.Call{Kind: kind, Op: op, Root: common.IntN(size)}
	scale := []int{2, 70, 3000, 20_000}[common.IntN(4)]
	each := common.IntN(scale)
	draw := func() (counts []int, total int) {
		for range size {
			if counted {
				each = common.IntN(scale)
			}
			counts, total = append(counts, each), total+each
		}
		return counts, total
	}
	counts, total := draw()
	nDst, nSrc := total, total
	switch kind {
	case tensor.ReduceScatter:
		nDst, c.RecvCounts = counts[rank], counts
	case tensor.Scatter:
		nDst, c.SendCounts = counts[rank], counts
	case tensor.AllGather, tensor.Gather:
		nSrc, c.RecvCounts = counts[rank], counts
	case tensor.AllToAll:
		nDst = 0
		for from := range size {
			row, sent := draw()
			if c.RecvCounts, nDst = append(c.RecvCounts, row[rank]), nDst+row[rank]; from == rank {
				c.SendCounts, nSrc = row, sent
			}
		}
	}
	if !counted {
		c.RecvCounts, c.SendCounts = nil, nil
	}
	if c.Dst, c.Src = random(own, d, nDst), random(own, d, nSrc); kind == tensor.Broadcast {
		c.Src = tensor.Tensor{}
	}
	return c
}

// TestSameAsMPI gives MPI's own collectives, shared memory, the MPI backend and two
// tiers the same inputs.
func TestSameAsMPI(t *testing.T) {
	onRanks(t, 4, func(ctx context.Context, world tensor.Backend) error {
		comm, err := collective.JoinEnv(ctx)
		if err != nil {
			return err
		}
		defer comm.Close()
		twoTiers, err := tiered(ctx, world, "abba")
		if err != nil {
			return err
		}
		defer twoTiers.Close()
		backends := []struct {
			name string
			tensor.Backend
		}{{"shared memory", tensor.Shared(comm)}, {"the MPI backend", world}, {"two tiers", twoTiers}}

		rank := world.Rank()
		common, own := rand.New(rand.NewPCG(1, 0)), rand.New(rand.NewPCG(2, uint64(rank)))
		compare := func(kind tensor.Kind, d tensor.DType, op tensor.Op, counted bool) error {
			c := randomCall(common, own, kind, d, op, counted, rank, world.Size())
			before, want := bytes.Clone(c.Dst.Data), c.Dst.Data
			if err := native.Do(c); err != nil {
				return err
			}
			if rank != c.Root && (kind == tensor.Reduce || kind == tensor.Gather) {
				want = before // MPI may use it as scratch memory.
			}
			for _, b := range backends {
				c.Dst.Data = bytes.Clone(before)
				if err := b.Do(ctx, c); err != nil {
					return err
				}
				if !bytes.Equal(c.Dst.Data, want) {
					return fmt.Errorf("%v: on rank %d, %s and MPI differ", c, rank, b.name)
				}
			}
			return nil
		}
		for kind := tensor.AllReduce; kind <= tensor.AllToAll; kind++ {
			for i, d := range native.Types {
				ops := []tensor.Op{collective.Sum, collective.Sum} // with and without counts
				if kind <= tensor.ReduceScatter {
					ops = operators(d)
				}
				for j, op := range ops {
					if err := compare(kind, d, op, (i+j)%2 == 0); err != nil {
						return err
					}
				}
			}
		}
		return errors.Join(sameScan[int8](ctx, comm, own), sameScan[uint32](ctx, comm, own), sameScan[float64](ctx, comm, own))
	})
}

func operators(d tensor.DType) []tensor.Op {
	if d == tensor.Float32 || d == tensor.Float64 {
		return native.Ops[:4] // not the bitwise ones
	}
	return native.Ops
}

// sameScan covers the one collective that MPI and a Comm have, but a Backend does not.
func sameScan[T tensor.Number](ctx context.Context, c *collective.Comm, rng *rand.Rand) error {
	got, want := make([]T, 1003), make([]T, 1003)
	d := tensor.Of(got).DType
	for _, op := range operators(d) {
		t := random(rng, d, len(got))
		src, err := tensor.As[T](t)
		if err != nil {
			return err
		}
		if err := errors.Join(native.Scan(tensor.Of(want), t, op), collective.Scan(ctx, c, got, src, op)); err != nil {
			return err
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("scan of %v, %v: on rank %d, shared memory and MPI differ", t, op, c.Rank())
		}
	}
	return nil
}
