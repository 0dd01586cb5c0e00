package collective_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/huddle/huddle/collective"
)

// onRanks runs an example on goroutine ranks. The same function would run unchanged
// in processes, under launch.Main or after JoinEnv.
func onRanks(size int, rank func(context.Context, *collective.Comm) error) {
	if err := collective.Run(context.Background(), size, rank); err != nil {
		log.Fatal(err)
	}
}

func Example() {
	err := collective.Run(context.Background(), 4, func(ctx context.Context, c *collective.Comm) error {
		gradients := []float32{float32(c.Rank()), 10}
		if err := collective.AllReduce(ctx, c, gradients, collective.Mean); err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Println(gradients)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [1.5 10]
}

func ExampleAllReduceMany() {
	onRanks(2, func(ctx context.Context, c *collective.Comm) error {
		weights, biases := []float32{1, 2, 3}, []float32{4}
		err := collective.AllReduceMany(ctx, c, [][]float32{weights, biases}, collective.Sum)
		if c.Rank() == 0 {
			fmt.Println(weights, biases)
		}
		return err
	})
	// Output: [2 4 6] [8]
}

// Find the lowest loss, and the rank that has it.
func ExampleAllReduceFunc() {
	type score struct {
		Loss float64
		Rank int
	}
	onRanks(3, func(ctx context.Context, c *collective.Comm) error {
		best := []score{{Loss: []float64{0.9, 0.2, 0.4}[c.Rank()], Rank: c.Rank()}}
		err := collective.AllReduceFunc(ctx, c, best, func(acc, next []score) {
			for i := range acc {
				if next[i].Loss < acc[i].Loss {
					acc[i] = next[i]
				}
			}
		})
		if c.Rank() == 0 {
			fmt.Printf("%+v\n", best[0])
		}
		return err
	})
	// Output: {Loss:0.2 Rank:1}
}

func ExampleReduce() {
	onRanks(3, func(ctx context.Context, c *collective.Comm) error {
		seen := []int64{100 * int64(c.Rank()+1)}
		err := collective.Reduce(ctx, c, seen, seen, collective.Sum, 0)
		if c.Rank() == 0 {
			fmt.Println(seen)
		}
		return err
	})
	// Output: [600]
}

// In a sharded optimizer each rank updates its own part of the weights.
func ExampleReduceScatter() {
	onRanks(2, func(ctx context.Context, c *collective.Comm) error {
		weights, gradients := []float32{10, 10, 10}, []float32{1, 2, 3}
		lo, hi := collective.Shard(len(weights), c.Rank(), c.Size())
		if err := collective.ReduceScatter(ctx, c, gradients[lo:hi], gradients, collective.Sum); err != nil {
			return err
		}
		for i := lo; i < hi; i++ {
			weights[i] -= gradients[i]
		}
		err := collective.AllGather(ctx, c, weights, weights[lo:hi])
		if c.Rank() == 0 {
			fmt.Println(weights)
		}
		return err
	})
	// Output: [8 6 4]
}

// Find where each rank's records go in a shared file.
func ExampleScan() {
	onRanks(3, func(ctx context.Context, c *collective.Comm) error {
		records, end := []int{5 + c.Rank()}, []int{0}
		err := collective.Scan(ctx, c, end, records, collective.Sum)
		fmt.Println("rank", c.Rank(), "writes from", end[0]-records[0], "to", end[0])
		return err
	})
	// Unordered output:
	// rank 0 writes from 0 to 5
	// rank 1 writes from 5 to 11
	// rank 2 writes from 11 to 18
}

func ExampleBroadcast() {
	onRanks(2, func(ctx context.Context, c *collective.Comm) error {
		seed := make([]uint64, 1)
		if c.Rank() == 0 {
			seed[0] = 42
		}
		err := collective.Broadcast(ctx, c, seed, 0)
		fmt.Println(seed)
		return err
	})
	// Output:
	// [42]
	// [42]
}

// When only each rank knows its own length, gather the lengths first.
func ExampleAllGatherV() {
	onRanks(3, func(ctx context.Context, c *collective.Comm) error {
		word := []byte([]string{"all ", "to", "gether"}[c.Rank()])
		counts, total := make([]int, c.Size()), 0
		if err := collective.AllGather(ctx, c, counts, []int{len(word)}); err != nil {
			return err
		}
		for _, n := range counts {
			total += n
		}
		text := make([]byte, total)
		err := collective.AllGatherV(ctx, c, text, word, counts)
		if c.Rank() == 0 {
			fmt.Printf("%v %s\n", counts, text)
		}
		return err
	})
	// Output: [4 2 6] all together
}

func ExampleScatter() {
	onRanks(2, func(ctx context.Context, c *collective.Comm) error {
		var batch []int // Only the root needs it.
		if c.Rank() == 0 {
			batch = []int{1, 2, 3, 4, 5}
		}
		lo, hi := collective.Shard(5, c.Rank(), c.Size())
		mine := make([]int, hi-lo)
		if err := collective.Scatter(ctx, c, mine, batch, 0); err != nil {
			return err
		}
		for i := range mine {
			mine[i] *= mine[i]
		}
		err := collective.Gather(ctx, c, batch, mine, 0)
		if c.Rank() == 0 {
			fmt.Println(batch)
		}
		return err
	})
	// Output: [1 4 9 16 25]
}

// Route tokens to the rank that has their expert: even ones to 0, odd ones to 1.
func ExampleAllToAllV() {
	onRanks(2, func(ctx context.Context, c *collective.Comm) error {
		tokens := [][]int{{2, 1, 3}, {4, 6, 8, 5}}[c.Rank()]
		sendCounts, recvCounts := [][]int{{1, 2}, {3, 1}}[c.Rank()], make([]int, 2)
		if err := collective.AllToAll(ctx, c, recvCounts, sendCounts); err != nil {
			return err
		}
		mine := make([]int, recvCounts[0]+recvCounts[1])
		err := collective.AllToAllV(ctx, c, mine, tokens, recvCounts, sendCounts)
		fmt.Println("rank", c.Rank(), "has", mine)
		return err
	})
	// Unordered output:
	// rank 0 has [2 4 6 8]
	// rank 1 has [1 3 5]
}

// Probe gives the length of a message before it is received.
func ExampleSend() {
	onRanks(2, func(ctx context.Context, c *collective.Comm) error {
		if c.Rank() == 1 {
			return collective.Send(ctx, c, []byte("hello"), 0, 7)
		}
		status, err := collective.Probe[byte](ctx, c, collective.AnySource, collective.AnyTag)
		if err != nil {
			return err
		}
		text := make([]byte, status.Count)
		_, err = collective.Recv(ctx, c, text, status.Source, status.Tag)
		fmt.Printf("%s %+v\n", text, status)
		return err
	})
	// Output: hello {Source:1 Tag:7 Count:5}
}

// Arrange four ranks in two rows, and sum along each.
func ExampleComm_Split() {
	onRanks(4, func(ctx context.Context, c *collective.Comm) error {
		line, err := c.Split(ctx, c.Rank()/2, c.Rank())
		if err != nil {
			return err
		}
		defer line.Close()
		sum := []int{c.Rank()}
		err = collective.AllReduce(ctx, line, sum, collective.Sum)
		if line.Rank() == 0 {
			fmt.Println("ranks", line.Origin(0), "and", line.Origin(1), "add up to", sum[0])
		}
		return err
	})
	// Unordered output:
	// ranks 0 and 1 add up to 1
	// ranks 2 and 3 add up to 5
}

// Reduce each layer's gradients while the next layer's are being computed.
func ExampleComm_Start() {
	onRanks(2, func(ctx context.Context, c *collective.Comm) error {
		layers := make([][]float32, 3)
		var works []*collective.Work
		for i := range layers {
			layers[i] = []float32{float32(i + c.Rank())}
			works = append(works, c.Start(ctx, func(ctx context.Context, c *collective.Comm) error {
				return collective.AllReduce(ctx, c, layers[i], collective.Mean)
			}))
		}
		err := collective.WaitAll(works...)
		if c.Rank() == 0 {
			fmt.Println(layers)
		}
		return err
	})
	// Output: [[0.5] [1.5] [2.5]]
}

func ExampleAlloc() {
	onRanks(2, func(ctx context.Context, c *collective.Comm) error {
		buf, err := collective.Alloc[float32](c, 1<<16)
		if err != nil {
			return err
		}
		buf[0] = 1
		err = collective.AllReduce(ctx, c, buf, collective.Sum)
		if c.Rank() == 0 {
			fmt.Println(buf[0], c.Stats().Path)
		}
		return errors.Join(err, collective.Free(c, buf))
	})
	// Output: 2 direct
}

func ExampleWithLabel() {
	onRanks(2, func(ctx context.Context, c *collective.Comm) error {
		name := []string{"encoder", "decoder"}[c.Rank()]
		err := collective.AllReduce(collective.WithLabel(ctx, name), c, make([]float32, 8), collective.Sum)
		if c.Rank() == 0 && errors.Is(err, collective.ErrMismatch) {
			fmt.Println(err)
		}
		return c.Barrier(ctx) // The Comm still works.
	})
	// Output: collective: allreduce #1: ranks disagree: rank 0 has 8 float32 sum labelled "encoder", rank 1 has 8 float32 sum labelled "decoder"
}

// Each rank passes a value to the next one round a ring.
func ExampleSendRecv() {
	onRanks(3, func(ctx context.Context, c *collective.Comm) error {
		incoming, outgoing := []int{0}, []int{10 * c.Rank()}
		next, previous := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
		_, err := collective.SendRecv(ctx, c, incoming, outgoing, previous, next, 0)
		if c.Rank() == 0 {
			fmt.Println(incoming)
		}
		return err
	})
	// Output: [20]
}
