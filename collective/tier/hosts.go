package tier

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/core/launchenv"
	"github.com/huddle/huddle/internal/machine/buffer"
)

// hosts is the layout of the group, the same on every rank.
//
// Rail i is the ith rank of every host. There are as many rails as the smallest host
// has ranks, and each carries its own share of the data across the network.
type hosts struct {
	members [][]int // by host, ascending
	host    []int   // by rank
	place   []int   // by rank: its number within its host
	rails   int
}

// layOut takes each rank's first neighbour, which may be itself.
func layOut(firsts []int32) hosts {
	h := hosts{host: make([]int, len(firsts)), place: make([]int, len(firsts)), rails: len(firsts)}
	for r, first := range firsts {
		if int(first) < r && firsts[first] == first {
			h.host[r] = h.host[first]
		} else {
			h.host[r], h.members = len(h.members), append(h.members, nil)
		}
		ranks := &h.members[h.host[r]]
		h.place[r], *ranks = len(*ranks), append(*ranks, r)
	}
	for _, ranks := range h.members {
		h.rails = min(h.rails, len(ranks))
	}
	return h
}

// A card introduces a rank to the others.
type card struct {
	host  [16]byte // a hash of the host name and the user
	token [16]byte // random: names the rank's socket for probes, and the job if it is a host's first
}

func (c *card) name() string { return hex.EncodeToString(c.token[:]) }

// connect finds the hosts and makes the links.
func (b *backend) connect(ctx context.Context) error {
	timeout, err := launchenv.Timeout(os.Getenv)
	if err != nil {
		return b.giveUp(ctx, "reading the environment", fmt.Errorf("%w: %w", collective.ErrInvalid, err))
	}
	all, err := b.net.Split(ctx, 0, b.rank)
	if err != nil {
		return b.fail(ctx, b.net, err)
	}
	b.alarm = &link{Backend: all}
	go b.watch(b.alarm)

	cards, err := b.survey(ctx)
	if err != nil {
		return err
	}
	neighbours, place := b.members[b.host[b.rank]], b.place[b.rank]
	c, err := b.join(ctx, collective.Config{Name: "tier-" + cards[neighbours[0]].name(), Rank: place, Size: len(neighbours), Timeout: timeout})
	if err != nil {
		return b.fail(ctx, &link{members: neighbours}, err)
	}
	b.local = b.attach(tensor.Shared(c), neighbours)

	if place >= b.rails {
		place = -1
	}
	rail, err := b.net.Split(ctx, place, b.host[b.rank])
	if err != nil {
		return b.fail(ctx, b.net, err)
	}
	if rail != nil {
		members := make([]int, len(b.members))
		for h, ranks := range b.members {
			members[h] = ranks[place]
		}
		b.rail = b.attach(rail, members)
	}
	return nil
}

// survey sets b.hosts. Every rank listens for probes, and then looks for the first that
// answers its own. One that is out of reach refuses at once, whereas a Join would wait.
func (b *backend) survey(ctx context.Context) ([]card, error) {
	var mine card
	hash := sha256.Sum256(fmt.Appendf(nil, "%d %s", os.Geteuid(), b.name))
	copy(mine.host[:], hash[:])
	rand.Read(mine.token[:])
	stop, err := listenForProbes(mine.name())
	if err != nil {
		return nil, b.giveUp(ctx, "opening a socket for the ranks of this host", err)
	}
	defer stop()
	cards := make([]card, b.size)
	if err := allGather(ctx, b, cards, mine); err != nil {
		return nil, err
	}

	first := b.rank
	for r := 0; r < first && job.Processes; r++ {
		if cards[r].host != mine.host {
			continue
		}
		if seen, err := probe(cards[r].name()); err != nil {
			return nil, b.giveUp(ctx, "looking for the ranks of this host", err)
		} else if seen {
			first = r
		}
	}
	firsts := make([]int32, b.size)
	if err := allGather(ctx, b, firsts, int32(first)); err != nil {
		return nil, err
	}
	b.hosts = layOut(firsts)
	return cards, nil
}

func allGather[T card | int32](ctx context.Context, b *backend, all []T, mine T) error {
	return b.do(ctx, b.net, tensor.Call{Kind: tensor.AllGather, Label: "tier.New", Dst: tensor.Of(buffer.Bytes(all)), Src: tensor.Of(buffer.Bytes([]T{mine}))})
}

// join meets the ranks of this host, unless a rank fails meanwhile.
func (b *backend) join(ctx context.Context, cfg collective.Config) (*collective.Comm, error) {
	if cfg.Size == 1 {
		comms, err := collective.Local(1)
		if err != nil {
			return nil, err
		}
		return comms[0], nil
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(b.life, cancel)()
	// Join cannot tell a rank that has died from one that is late, but the network
	// can. Each rank watches the next, so some survivor sees any loss. No message
	// comes, since no rank's New can return before this one has joined.
	next := b.members[b.host[b.rank]][(cfg.Rank+1)%cfg.Size]
	watching.Go(func() {
		if err := b.net.listen(ctx, next, nil); errors.Is(err, collective.ErrPeerLost) {
			b.breakFor(ctx, b.net, err)
		}
	})
	return collective.Join(ctx, cfg)
}
