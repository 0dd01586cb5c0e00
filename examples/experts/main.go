// Experts routes tokens as a mixture-of-experts layer does, with one expert on each rank.
// One AllToAllV takes the tokens to their experts, and another brings the results back.
package main

import (
	"context"
	"fmt"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/launch"
)

func main() {
	launch.Main(3, func(ctx context.Context, c *collective.Comm) error {
		tokens := []int{7, 3, 4 + c.Rank(), 9, 2 * c.Rank()}
		results, err := route(ctx, c, tokens)
		if err == nil {
			fmt.Println("rank", c.Rank(), "turned", tokens, "into", results)
		}
		return err
	})
}

// gate stands in for a learned router: it picks the expert for a token, which is not negative.
func gate(token, experts int) int { return token % experts }

// expert stands in for the network that lives on a rank.
func expert(rank, token int) int { return 100*(rank+1) + token }

// route returns what each token's expert makes of it. Ranks may have different numbers of tokens.
func route(ctx context.Context, c *collective.Comm, tokens []int) ([]int, error) {
	// AllToAllV wants the tokens in the order of their destinations.
	places := make([][]int, c.Size())
	for i, token := range tokens {
		to := gate(token, c.Size())
		places[to] = append(places[to], i)
	}
	var outbox, order []int
	sendCounts, recvCounts := make([]int, c.Size()), make([]int, c.Size())
	for to, group := range places {
		sendCounts[to] = len(group)
		for _, i := range group {
			outbox, order = append(outbox, tokens[i]), append(order, i)
		}
	}

	// An expert learns how many tokens to expect by an exchange of the counts.
	if err := collective.AllToAll(ctx, c, recvCounts, sendCounts); err != nil {
		return nil, err
	}
	total := 0
	for _, n := range recvCounts {
		total += n
	}
	inbox := make([]int, total)
	if err := collective.AllToAllV(ctx, c, inbox, outbox, recvCounts, sendCounts); err != nil {
		return nil, err
	}
	for i, token := range inbox {
		inbox[i] = expert(c.Rank(), token)
	}

	// The way back is the same call, with the buffers and the counts swapped.
	if err := collective.AllToAllV(ctx, c, outbox, inbox, sendCounts, recvCounts); err != nil {
		return nil, err
	}
	results := make([]int, len(tokens))
	for k, i := range order {
		results[i] = outbox[k]
	}
	return results, nil
}
