package mail_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/mail"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/internal/testkit/ranktest"
)

const longest = 1<<20 + 77

// Every message is a different stretch of noise.
var noise = func() []byte {
	b := make([]byte, longest+1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // It cannot fail.
	return b
}()

func box(c *collective.Comm) *mail.Box { return (*engine.Comm)(c).Mailbox() }

func force(c *collective.Comm, recipes ...tune.Recipe) {
	(*engine.Comm)(c).Contend(recipes...)
	box(c).ResetRecipes()
}

func uncrowded(t *testing.T) {
	tune.CPUs = 64
	t.Cleanup(func() { tune.CPUs = 0 })
}

// received checks a receive into the start of room, which was clear.
func received(err error, status collective.Status, room, want []byte) error {
	if err == nil && (status.Count != len(want) || !bytes.Equal(room[:len(want)], want) || room[len(want)] != 0) {
		return fmt.Errorf("a message of %d bytes is wrong: %+v", len(want), status)
	}
	return err
}

// Each rank changes its recipe before each message, and draws what all the others do.
func TestEveryRecipeBesideAndAfterEveryOther(t *testing.T) {
	lengths := []int{0, 100, tune.MinMail, 50_001, 256 << 10, 256<<10 + 1, 700_000, longest}
	for _, size := range []int{2, 3} {
		t.Run(fmt.Sprint(size, " ranks"), func(t *testing.T) {
			uncrowded(t)
			ranktest.Each(t, size, func(ctx context.Context, c *collective.Comm) error {
				recipes := append((*engine.Comm)(c).Group().Plan.MailRecipes(),
					tune.Recipe{Chunk: 1001, Ahead: 1, Weave: true}, tune.Recipe{Chunk: 20_000, Ahead: 3, WriteBack: true}, tune.Recipe{Chunk: 9000, Ahead: 1, Direct: true, Weave: true})
				lendable, err := collective.Alloc[byte](c, longest+65)
				rooms, draw := [][]byte{make([]byte, longest+65), lendable}, rand.New(rand.NewPCG(1, 2))
				for round := 0; round < 2*len(recipes)*len(recipes) && err == nil; round++ {
					recipe := recipes[[]int{round / 2 % len(recipes), round / 2 / len(recipes), round % len(recipes)}[c.Rank()]]
					force(c, recipe)
					messages := make([][]byte, size)
					for r := range messages {
						messages[r] = noise[draw.IntN(1<<16):][:lengths[draw.IntN(len(lengths))]]
					}
					shift, room, style := []int{1, 1, 1, 0}[draw.IntN(4)], rooms[round%2][draw.IntN(64):], draw.IntN(3)
					from, to := (c.Rank()+size-shift)%size, (c.Rank()+shift)%size
					clear(room[:len(messages[from])+1])
					status, exchangeErr := exchange(ctx, c, style, room, messages[c.Rank()], from, to)
					err = received(exchangeErr, status, room, messages[from])
					if used, ok := box(c).Recipe(); ok != (len(messages[c.Rank()]) >= tune.MinMail) || ok && used != recipe {
						err = errors.Join(err, fmt.Errorf("%d bytes went by %v, not by %v", len(messages[c.Rank()]), used, recipe))
					}
				}
				return errors.Join(err, collective.Free(c, lendable))
			})
		})
	}
}

// exchange sends and receives: in one call, or in two, or after a receive that does not suit.
func exchange(ctx context.Context, c *collective.Comm, style int, dst, src []byte, from, to int) (collective.Status, error) {
	if style == 0 {
		return collective.SendRecv(ctx, c, dst, src, from, to, 0)
	}
	sent := collective.StartSend(ctx, c, src, to, 0)
	if style == 2 {
		if _, err := collective.Recv(ctx, c, make([]int32, 1), from, 0); !errors.Is(err, collective.ErrMismatch) {
			return collective.Status{}, errors.Join(err, errors.New("a receive of the wrong type was not a mismatch"))
		}
	}
	status, err := collective.Recv(ctx, c, dst, from, 0)
	return status, errors.Join(err, sent.Wait())
}

// Rank 1's messages take both trays, and rank 0 asks for them only after its long send.
func TestUnreadTraysHoldUpNoMessage(t *testing.T) {
	ranktest.Each(t, 2, func(ctx context.Context, c *collective.Comm) error {
		force(c, tune.Recipe{Ahead: 1})
		room, peer := make([]byte, longest+1), 1-c.Rank()
		receive := func(want []byte) error {
			clear(room)
			status, err := collective.Recv(ctx, c, room, peer, 0)
			return received(err, status, room, want)
		}
		_, err := collective.SendRecv(ctx, c, room, noise[:longest], peer, peer, 0) // Now both have both trays.
		err = errors.Join(err, c.Barrier(ctx))
		for i := 0; i < 3 && c.Rank() == 1; i++ {
			err = errors.Join(err, collective.Send(ctx, c, noise[i:][:30_000], 0, 0))
		}
		if err = errors.Join(err, c.Barrier(ctx)); c.Rank() == 1 {
			return errors.Join(err, receive(noise[5:][:longest]))
		}
		err = errors.Join(err, collective.Send(ctx, c, noise[5:][:longest], 1, 0))
		for i := range 3 {
			err = errors.Join(err, receive(noise[i:][:30_000]))
		}
		return err
	})
}

// The times are made up, and so long that the real ones add nothing.
func TestTheLowerRankFindsTheFastestRecipeAndTheOtherFollows(t *testing.T) {
	const n, calls = 16 << 10, 400
	uncrowded(t)
	ranktest.Each(t, 2, func(ctx context.Context, c *collective.Comm) (err error) {
		plan, peer, room := &(*engine.Comm)(c).Group().Plan, 1-c.Rank(), make([]byte, n+1)
		numbers, recipes := plan.MailCandidates(tune.OnePiece, n, true), plan.MailRecipes()
		for _, fastest := range slices.Backward(numbers) {
			box(c).ResetRecipes()
			var before uint8
			for call := 0; call < calls && err == nil; call++ {
				status, exchangeErr := collective.SendRecv(ctx, c, room, noise[call:][:n], peer, peer, 0)
				used := make([]uint8, 2) // by rank 1, and by rank 0
				used[c.Rank()] = box(c).Arrived(peer, n)
				err = errors.Join(received(exchangeErr, status, room, noise[call:][:n]), collective.AllReduce(ctx, c, used, collective.Sum))
				if call > 0 && used[0] != before {
					err = errors.Join(err, fmt.Errorf("rank 1 has used recipe %d after rank 0's %d", used[0], before))
				}
				before = used[1]
				box(c).FakeTime(peer, map[bool]time.Duration{true: 10 * time.Minute, false: 20 * time.Minute}[before == fastest])
			}
			if got, _ := box(c).Recipe(); c.Rank() == 0 && got != recipes[fastest] {
				err = errors.Join(err, fmt.Errorf("%v has won, and not %v", got, recipes[fastest]))
			}
		}
		return err
	})
}
