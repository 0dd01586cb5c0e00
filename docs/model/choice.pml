/*
 * Ranks pick the same recipe, although each keeps its own contests and none tells its choice.
 * Follows internal/engine/{opening,choice}.go.
 *
 * A contest is a number that changes with everything that a Chooser is told, and that number is
 * the next recipe. A call here is only its opening step; steps.pml has the rest.
 */

#include "ranks.pml"

#ifndef CALLS
#define CALLS 3
#endif

#define STAGED   1 /* the two ways that have contests */
#define LENDABLE 2
#define OTHER    4 /* inline, in one piece, or a call that is refused */
#define NOTHING  (STAGED | LENDABLE | OTHER)

/* times is twice the number of the call that was timed, plus 1 if it was slow. Only assertions read recipe. */
typedef Slot { byte stamp; byte offer; byte times; byte recipe }
Slot slots[2 * N]

#define POSTED(r)    slots[call % 2 * N + (r)]
#define STAMPED(r)   (POSTED(r).stamp >= call)
#define CONTEST(way) contests[(way) == LENDABLE]
#define TELL(way, n) CONTEST(way) = (CONTEST(way) + (n)) % 3

inline confirm() {
	EACH(assert(POSTED(r).offer == NOTHING || POSTED(r).recipe == CONTEST(all)));
	timed = CONTEST(all) != 2;
	TELL(all, 1);
	if
	:: owed != 0 ->
		EACH(assert(POSTED(r).times / 2 == times / 2); slow = slow | POSTED(r).times % 2);
		TELL(owed, slow);
		owed = 0; slow = 0
	:: else
	fi
}

active [N] proctype rank() {
	byte me = _pid, call, r, mine, all, owed, times, contests[2];
	bit timed, slow;
	do
	:: call == CALLS -> break
	:: atomic {
		call < CALLS ->
		call++;
		if :: mine = STAGED :: mine = LENDABLE :: mine = OTHER :: mine = NOTHING fi;
		POSTED(me).offer = mine; POSTED(me).recipe = CONTEST(mine);
		POSTED(me).times = times; /* in every offer */
		POSTED(me).stamp = call
	};
	atomic {
		EVERY(STAMPED) ->
		d_step {
			all = NOTHING;
			EACH(all = all & POSTED(r).offer);
			if
			:: all == STAGED || all == LENDABLE -> confirm()
			:: else -> skip /* nothing is learnt */
			fi
		};
		if
		:: timed -> owed = all; if :: times = 2 * call :: times = 2 * call + 1 fi
		:: else
		fi;
		timed = 0; all = 0; mine = 0
	}
	od
}
