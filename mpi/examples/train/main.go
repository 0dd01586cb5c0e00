// Train fits a linear model with data-parallel gradient descent, on as many hosts as
// mpirun has been given.
//
//	go build ./examples/train
//	mpirun -n 4 ./train
//	mpirun -n 4 ./train -hosts 2
package main

import (
	"context"
	"flag"
	"log"
	"strconv"

	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/collective/tier"
	"github.com/huddle/huddle/mpi"
)

func main() {
	log.SetFlags(0)
	hosts := flag.Int("hosts", 1, "treat each machine as this many hosts")
	flag.Parse()
	if *hosts < 1 || flag.NArg() > 0 {
		log.Fatal("usage: mpirun -n RANKS train [-hosts N], with N at least 1")
	}
	if err := run(context.Background(), *hosts); err != nil {
		log.Fatal(err) // mpirun then stops the other ranks.
	}
}

func run(ctx context.Context, hosts int) error {
	net, err := mpi.Init()
	if err != nil {
		return err
	}
	host := "" // Ranks that can share memory do.
	if hosts > 1 {
		host = strconv.Itoa(net.Rank() % hosts)
	}
	b, err := tier.New(ctx, net, host)
	if err != nil {
		return err
	}
	if err := train(ctx, tensor.NewGroup(b)); err != nil {
		return err
	}
	return mpi.Finalize(ctx)
}
