package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/gomlx/gomlx/pkg/core/tensors"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/examples/internal/fashion"
)

// report checks that the ranks have the same weights, bit for bit, and tests them.
func report(ctx context.Context, c *collective.Comm, m *model, set fashion.Set, out io.Writer) error {
	var checksum uint32
	for _, v := range m.weights {
		err := v.MustValue().ConstBytes(func(b []byte) { checksum = crc32.Update(checksum, crc32.IEEETable, b) })
		if err != nil {
			return err
		}
	}
	all := make([]uint32, c.Size())
	if err := collective.AllGather(ctx, c, all, []uint32{checksum}); err != nil {
		return err
	}
	for rank, theirs := range all {
		if theirs != all[0] {
			return fmt.Errorf("gomlx: ranks 0 and %d ended with different weights", rank)
		}
	}
	fmt.Fprintf(out, "weight checksum %08x, identical on all %d ranks\n", checksum, c.Size())

	images, right := make([]int, set.Len()), []int32{0}
	for i := range images {
		images[i] = i
	}
	if mine := shard(c, images); len(mine) > 0 {
		count, err := m.score.Exec1(inputs(set, mine))
		if err != nil {
			return err
		}
		right[0] = tensors.ToScalar[int32](count)
	}
	if err := collective.AllReduce(ctx, c, right, collective.Sum); err != nil {
		return err
	}
	_, err := fmt.Fprintf(out, "test accuracy %.1f%%\n", 100*float64(right[0])/float64(set.Len()))
	return err
}
