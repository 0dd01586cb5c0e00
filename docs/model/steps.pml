/*
 * Slots and banks are reused safely, within a call and from one call to the next.
 * Follows internal/group/step.go and collective/{opening,mismatch,staged,fold}.go.
 *
 * Whatever a rank writes is tagged with its call and chunk, and every read asserts
 * the tag. A copy is one transition: if nothing orders a write and a read, some
 * interleaving has them in the wrong order, so tearing need not be modelled.
 */

#include "ranks.pml"

#ifndef CALLS
#define CALLS 2
#endif
#define SLOTS 2
#define BANKS 4
#define FIRST 253 /* the step counter wraps, at 256, during the run */

#define INLINE  1 /* layout.Offer */
#define DIRECT  2
#define STAGED  4
#define INVALID 8

mtype = { Tiny, Stream, RoundTrip, Refused }

typedef Slot { byte stamp = FIRST; byte offer; byte payload }
Slot slots[SLOTS * N]
byte lanes[N * BANKS * N]

/* The program. The first rank to reach a call chooses it for all. */
mtype kind[CALLS]
byte chunks[CALLS]

#define NEXT_SLOT        slots[(step + 1) % SLOTS * N + me]
#define POSTED(r)        slots[step % SLOTS * N + (r)]
#define NEXT_BANK        ((bank + 1) % BANKS)
#define LANE(w, r, bank) lanes[((w) * BANKS + (bank) % BANKS) * N + (r)]
#define HOST(owner)      (((owner) + 1) % N)

#define TAG(n)    (32 * call + (n))
#define DATA(t)   TAG(1 + (t))
#define RESULT(t) TAG(9 + (t))
#define REFS      TAG(17)
#define OPENING   TAG(18)
#define DETAILS   TAG(19)

#define STAMPED(r) (POSTED(r).stamp == step)

inline post() {
	atomic { step = (step + 1) % 256; bank = NEXT_BANK; POSTED(me).stamp = step }
}

inline await() { EVERY(STAMPED) }

inline stage(n) {
	atomic { EACH(if :: r != me && n < chunks[call] -> LANE(me, r, NEXT_BANK) = DATA(n) :: else fi) }
}

/* Reads chunk t from every peer. In a round trip the results replace one peer's chunk. */
inline consume() {
	atomic {
		EACH(assert(r == me || LANE(r, me, first + t) == DATA(t)));
		if
		:: kind[call] == RoundTrip -> LANE(HOST(me), me, first + t) = RESULT(t)
		:: else
		fi
	}
}

inline collect(n) {
	atomic { EACH(assert(r == me || LANE(HOST(r), r, first + n) == RESULT(n))) }
}

inline stream() {
	do
	:: t + 1 < chunks[call] -> stage(t + 1); post(); consume(); await(); t++
	:: else -> consume(); break
	od
}

inline roundTrip() {
	do
	:: t < chunks[call] ->
		consume();
		stage(t + 1);
		post();
		if :: t > 0 -> collect(t - 1) :: else fi;
		await(); /* the results for chunk t */
		t++
	:: else -> collect(t - 1); break
	od
}

inline open() {
	atomic {
		if
		:: kind[call] == 0 -> kind[call] = Tiny
		:: kind[call] == 0 -> kind[call] = Refused
		:: kind[call] == 0 ->
			if :: kind[call] = Stream :: kind[call] = RoundTrip fi;
			if :: chunks[call] = 1 :: chunks[call] = 2 :: chunks[call] = 4 fi
		:: else
		fi;
		/* Each rank makes its offer without knowing the others'. */
		if
		:: kind[call] == Tiny -> NEXT_SLOT.offer = INLINE
		:: kind[call] == Refused && me == 0 -> NEXT_SLOT.offer = INVALID
		:: kind[call] != Tiny && (kind[call] != Refused || me != 0) ->
			if
			:: NEXT_SLOT.offer = DIRECT; LANE(me, 0, NEXT_BANK) = REFS
			:: NEXT_SLOT.offer = STAGED; stage(0)
			fi
		fi;
		NEXT_SLOT.payload = OPENING
	}
	post();
	await(); /* the opening step */
	atomic {
		all = 255;
		EACH(assert(POSTED(r).payload == OPENING); all = all & POSTED(r).offer; some = some | POSTED(r).offer);
		assert((some & INVALID) != 0 == (kind[call] == Refused))
	}
}

active [N] proctype rank() {
	byte me = _pid, step = FIRST, bank, call, first, t, r, all, some;
	do
	:: call < CALLS ->
		open();
		if
		:: some & INVALID ->
			NEXT_SLOT.payload = DETAILS;
			post(); await();
			atomic { EACH(assert(POSTED(r).payload == DETAILS)) }
		:: all == INLINE
		:: all == DIRECT ->
			atomic { EACH(assert(LANE(r, 0, bank) == REFS)) }
			post(); await()
		:: else ->
			if
			:: all != STAGED -> stage(0); post(); await() /* prime */
			:: else
			fi;
			first = bank;
			if
			:: kind[call] == Stream -> stream()
			:: else -> roundTrip()
			fi
		fi;
		atomic { call++; first = 0; t = 0; all = 0; some = 0 }
	:: else -> break
	od
}
