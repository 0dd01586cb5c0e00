//go:build linux && (amd64 || arm64)

package failtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/failpoint"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

// Rank 0 exchanges with each of the others in turn, by another recipe, and that one dies midway.
func TestKilledInAMessageOfEveryRecipe(t *testing.T) {
	t.Parallel()
	plan := tune.Plan{Shape: layout.Shape{Size: 2}}
	recipes := plan.MailRecipes()
	var victims []int
	for i := range recipes {
		victims = append(victims, 1+i)
	}
	outlive(t, ranktest.Start(t, 1+len(recipes), nil, ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
		src := ones(longMessage)
		dst, err := collective.Alloc[byte](c, longMessage)
		exchange := func(ctx context.Context, peer int) error {
			(*engine.Comm)(c).Contend(recipes[max(peer, c.Rank())-1])
			(*engine.Comm)(c).Mailbox().ResetRecipes()
			_, err := collective.SendRecv(ctx, c, dst, src, peer, peer, 0)
			return err
		}
		if err == nil && c.Rank() != 0 {
			_ = exchange(at(ctx, failpoint.InMessage, func() {
				if begun(dst) {
					die()
				}
			}), 0)
			die() // A single copy may have ended without a wait.
		}
		for peer := 1; peer < c.Size() && err == nil; peer++ {
			clear(dst)
			if err = exchange(ctx, peer); err == nil && !bytes.Equal(dst, src) {
				return fmt.Errorf("%v has delivered a wrong message", recipes[peer-1])
			} else if err == nil {
				err = exchange(ctx, peer)
			}
			err = want(err, collective.ErrPeerLost, []int{peer})
		}
		return err
	})), victims...)
}

// Each of two ranks in one process has its own mapping of a window, which is from another job.
func TestMessageBetweenTwoMappingsOfItsMemory(t *testing.T) {
	t.Parallel()
	const n = 1 << 20
	ctx, owners, views := bounded(t), joined(t, 2), make([][]byte, 2)
	must(t, together(2, func(rank int) (err error) {
		views[rank], err = collective.AllocShared[byte](ctx, owners[rank], 2*n)
		return err
	}))
	for _, comms := range [][]*collective.Comm{local(t, 2), joined(t, 2)} {
		for i := range n {
			views[0][i] = byte(i % 251)
		}
		message := bytes.Clone(views[0][:n])
		sent := collective.StartSend(ctx, comms[0], views[0][:n], 1, 0)
		_, err := collective.Recv(ctx, comms[1], views[1][n/2:], 0, 0)
		if must(t, err, sent.Wait()); !bytes.Equal(views[1][n/2:][:n], message) {
			t.Error("the message is wrong")
		}
	}
	must(t, errors.Join(collective.Free(owners[0], views[0]), collective.Free(owners[1], views[1])))
}
