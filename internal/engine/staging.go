package engine

import "github.com/huddle/huddle/internal/core/group"

// staging is one member's view of the group's staging memory, which has two sides.
//
// Data for one peer goes in a lane. Each pair of members has two, and they hold one each.
// Data for several peers goes on a board. Each member has two, and writes on one while
// its peers read the other. All members swap sides together: the lanes change hands, and
// the boards change roles.
//
// Between calls, no peer is using the lanes that a member holds or the board that it writes
// on. So it may fill them before the opening step, whatever the peers' calls turn out to be.
// Every path leaves that true: one that reads an offer from them swaps, or takes a closing step.
//
// A member writes over the lane that it has just read. Those cache lines are then its
// own, and each crosses between the cores once and not twice. For that reason a pair of
// ranks puts everything in lanes.
type staging struct {
	rank   int
	side   int
	lanes  [2][][]byte // by side and peer: the one that this member holds
	boards [2][][]byte // by side and member: the one that it writes on
}

func newStaging(g *group.Group) staging {
	s := staging{rank: g.Rank}
	for side := range 2 {
		s.lanes[side], s.boards[side] = make([][]byte, g.Size), make([][]byte, g.Size)
	}
	for r := range g.Size {
		s.boards[0][r], s.boards[1][r] = g.BoardOf(r, 0), g.BoardOf(r, 1)
		if r != g.Rank {
			s.lanes[0][r], s.lanes[1][r] = g.LaneOf(g.Rank, r), g.LaneOf(r, g.Rank)
		}
	}
	return s
}

// swap changes sides. All members call it at the same point in their series of steps.
func (s *staging) swap() { s.side ^= 1 }

// swapLanes is swap for the lanes alone.
func (s *staging) swapLanes() { s.side, s.boards[0], s.boards[1] = s.side^1, s.boards[1], s.boards[0] }

// lane returns where to put data for one peer.
func (s *staging) lane(peer int) []byte { return s.lanes[s.side][peer] }

// board returns the board that a member is writing on.
func (s *staging) board(member int) []byte { return s.boards[s.side][member] }

// common returns where to put data for all the peers.
func (s *staging) common() []byte {
	if len(s.lanes[0]) == 2 {
		return s.lane(1 - s.rank)
	}
	return s.board(s.rank)
}

// inLanes reports whether data goes in lanes, given whether it is for one peer alone.
func (s *staging) inLanes(dealt bool) bool { return dealt || len(s.lanes[0]) == 2 }

// inboxes returns, by peer, what was put for this member before the last swap: for it
// alone if dealt is set, and otherwise for all.
func (s *staging) inboxes(dealt bool) [][]byte {
	if s.inLanes(dealt) {
		return s.lanes[s.side]
	}
	return s.boards[s.side^1]
}

// outbox returns the lane for a peer if dealt is set, and otherwise the common place.
func (s *staging) outbox(peer int, dealt bool) []byte {
	if dealt {
		return s.lane(peer)
	}
	return s.common()
}
