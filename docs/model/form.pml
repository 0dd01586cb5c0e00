/*
 * The members of a group form it alone, ROUNDS times under one name, and then exit. Meanwhile
 * they die, or give up and try again. Follows internal/core/group/form.go.
 *
 *   - Without a fault no call fails, though a member exits as soon as it is done.
 *   - A member that has been counted out of a block never opens it.
 *   - Nobody waits for ever.
 *
 * Blocks are numbered from 1. A member has one request, which is 0, KEY, REFUSED or a block.
 */

#include "ranks.pml"

#ifndef FAULTS
#define FAULTS 2
#endif
#define ROUNDS  2
#define BLOCKS  (ROUNDS + FAULTS + 1)
#define KEY     100
#define REFUSED 101
#define ALL     ((1 << N) - 1)

byte request[N]
byte made
byte opened[BLOCKS], countedOut[BLOCKS] /* a bit for each member */
bool broken[BLOCKS]
bool gone[N]
byte faults

#define ASKED(r) (request[r] == KEY)
#define GONE(r)  gone[r]
#define QUIT(r)  ((opened[block] >> (r) & 1) == 0 && request[r] != KEY && request[r] != block)
#define TROUBLE  (broken[block] || SOME(GONE) || SOME(QUIT))

inline answer() {
	d_step { made++; block = made }
	EACH(d_step {
		if
		:: ASKED(r) -> request[r] = block
		:: else -> withdrawn = withdrawn | 1 << r
		fi
	})
}

inline withdraw() {
	d_step { if :: ASKED(me) -> request[me] = REFUSED :: else fi }
}

inline fail() {
	d_step { assert(faults > 0); failed = true }
}

active [N] proctype rank() {
	byte me = _pid, block, withdrawn, done, r;
	bool failed;
	{
		do
		:: done == ROUNDS || failed && SOME(GONE) -> break
		:: else ->
			d_step { failed = false; request[me] = KEY } /* post */
			if /* awaitAnswer */
			:: !ASKED(me)
			:: SOME(GONE) -> withdraw()
			:: d_step { faults < FAULTS -> faults++ } withdraw() /* ctx ends */
			:: me == 0 && EVERY(ASKED) -> answer()
			fi;

			if
			:: request[me] == REFUSED -> fail()
			:: else ->
				d_step { block = request[me]; assert((countedOut[block] >> me & 1) == 0) } /* open */
				d_step {
					if :: withdrawn != 0 -> broken[block] = true :: else fi;
					countedOut[block] = countedOut[block] | withdrawn; withdrawn = 0
				}
				opened[block] = opened[block] | 1 << me;
				if /* awaitOpened */
				:: opened[block] == ALL
				:: TROUBLE
				:: d_step { faults < FAULTS -> faults++ } /* ctx ends */
				fi;
				if
				:: opened[block] == ALL /* trouble first, the arrivals last */ -> done++
				:: else -> broken[block] = true; fail()
				fi
			fi;
			d_step { request[me] = 0; block = 0 }
		od;
		gone[me] = true
	} unless { gone[me] }
}

active proctype fate() {
end:
	do
	:: d_step { faults < FAULTS && !gone[0] -> faults++; gone[0] = true }
	:: d_step { faults < FAULTS && !gone[N - 1] -> faults++; gone[N - 1] = true }
	od
}
