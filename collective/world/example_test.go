package world_test

import (
	"context"
	"fmt"
	"log"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/world"
)

func Example() {
	ctx := context.Background()
	w, err := world.New(3)
	if err != nil {
		log.Fatal(err)
	}
	defer w.Close()

	grads := [][]float32{{1, 10}, {2, 20}, {6, 60}} // one slice per rank
	stats, err := world.AllReduce(ctx, w, grads, collective.Mean)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(grads, stats.Bytes)
	// Output: [[3 30] [3 30] [3 30]] 24
}

func open(size int) (context.Context, *world.World) {
	w, err := world.New(size)
	if err != nil {
		log.Fatal(err)
	}
	return context.Background(), w
}

func ExampleAllToAllV() {
	ctx, w := open(2)
	defer w.Close()

	tokens := [][]int32{{1, 2, 3}, {4, 5}}
	sendCounts := [][]int{
		{1, 2}, // rank 0 keeps one, and sends two to rank 1
		{2, 0}, // rank 1 sends both to rank 0
	}
	routed, _, err := world.AllToAllV(ctx, w, tokens, sendCounts)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(routed)
	// Output: [[1 4 5] [2 3]]
}

func ExampleReduceFunc() {
	ctx, w := open(3)
	defer w.Close()

	type vote struct{ Score, Rank int }
	votes := [][]vote{{{7, 0}, {1, 0}}, {{9, 1}, {2, 1}}, {{8, 2}, {5, 2}}}
	best, _, err := world.ReduceFunc(ctx, w, votes, func(acc, next []vote) {
		for i, v := range next {
			if v.Score > acc[i].Score {
				acc[i] = v
			}
		}
	}, 0)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(best)
	// Output: [{9 1} {5 2}]
}

func ExampleSendRecv() {
	ctx, w := open(2)
	defer w.Close()

	bufs, err := world.Make[int](w, 3, 4)
	if err != nil {
		log.Fatal(err)
	}
	copy(bufs[0], []int{1, 2, 3})
	const from, to, tag = 0, 1, 7
	if _, err := world.SendRecv(ctx, w, bufs[to][2:], bufs[from][:2], from, to, tag); err != nil {
		log.Fatal(err)
	}
	fmt.Println(bufs)
	// Output: [[1 2 3] [0 0 1 2]]
}

// card stands in for an accelerator's memory.
type card struct{ memory []float32 }

func (c *card) Len() int                     { return len(c.memory) }
func (c *card) Download(dst []float32) error { copy(dst, c.memory); return nil }
func (c *card) Upload(src []float32) error   { copy(c.memory, src); return nil }

func ExampleDeviceBuffer() {
	ctx, w := open(2)
	defer w.Close()
	a, b := &card{[]float32{1, 2}}, &card{[]float32{10, 20}}

	devices := []world.DeviceBuffer[float32]{a, b}
	bufs, _, err := world.Download(ctx, w, devices)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := world.AllReduce(ctx, w, bufs, collective.Sum); err != nil {
		log.Fatal(err)
	}
	if _, err := world.Upload(ctx, w, devices, bufs); err != nil {
		log.Fatal(err)
	}
	fmt.Println(a.memory, b.memory)
	// Output: [11 22] [11 22]
}
