/*
 * Slots, boards and lanes are reused safely, within a call and from one call to the next.
 * Follows internal/core/group/{group,step}.go and
 * internal/engine/{do,opening,refuse,staging,onepiece,staged,relay,loans}.go.
 *
 * Every read must find what was meant for it. Whatever a rank writes is tagged with its
 * call and its purpose, and a lane also records who wrote it.
 *
 * All that a rank does from one Await to its next Post is one transition. If nothing orders
 * two ranks' uses of the same memory, spin tries both orders, so tearing need not be
 * modelled.
 */

#include "ranks.pml"

#ifndef CALLS
#define CALLS 2
#endif
#define SLOTS  2
#define BOARDS 2
#define FIRST  253 /* the step counter wraps, at 256, during the run */

#define INLINE    1 /* layout.Offer */
#define ONE_PIECE 2
#define DIRECT    4
#define STAGED    8
#define NOTHING   (INLINE | ONE_PIECE | DIRECT | STAGED)

mtype = {
	Spread,    /* one way, the same for all: Broadcast, AllGather, Gather */
	Deal,      /* one way, a part for each: Scatter, AllToAll, ReduceScatter */
	AllReduce, /* with replies, the same for all */
	Scan,      /* with replies, one for each; Reduce sends some of these */
	Huge,      /* a reduction of elements too large for a chunk */
	Mismatch
}

mtype = { Idle, Opening, Describing, Closing, Turning, Relaying } /* what follows the wait */

typedef Slot { byte stamp = FIRST; byte call; byte offer; byte payload }
Slot slots[SLOTS * N]

/* A board or a lane has two positions. Data that has it to itself covers both. */
#define WHOLE 2
byte boards[BOARDS * N * 2]
byte lanes[N * N * 2]
byte author[N * N * 2] /* only the assertions read it */

/* The program. The first rank that needs a choice makes it for all. */
mtype kind[CALLS]
byte planned[CALLS] /* the lag that package tune gives */
byte chunks[CALLS], finished[CALLS]

#define NEXT_SLOT  slots[(step + 1) % SLOTS * N + me]
#define POSTED(r)  slots[step % SLOTS * N + (r)]
#define STAMP(r)   slots[awaited % SLOTS * N + (r)].stamp
#define STAMPED(r) ((STAMP(r) + 256 - awaited) % 256 < 128)

#define BOARD(r, s) (2 * (((s) + skew) % BOARDS * N + (r)))
#define LANE(r)     (2 * (side -> (r) * N + me : me * N + (r))) /* the one that we hold */

#define REPLIES     (kind[call] == AllReduce || kind[call] == Scan)
#define LAG         (chunks[call] < planned[call] -> chunks[call] : planned[call])
#define PADDED      ((chunks[call] + LAG - 1) / LAG * LAG)
#define POSTS       (PADDED + REPLIES)
#define ON_BOARDS   (kind[call] == AllReduce && N > 2)
#define POSITION(u) (REPLIES && !ON_BOARDS -> (side + t + (u)) % 2 : (planned[call] == 2 -> (u) % 2 : WHOLE)) /* of chunk u, in turn t */
#define GIVES(r)    ((givers >> (r) & 1) != 0)

#define TAG(n)    (16 * call + (n))
#define DATA(t)   TAG(1 + (t))
#define RESULT(t) TAG(7 + (t))
#define SRC       TAG(11)
#define REFS      TAG(12)
#define SIGNATURE TAG(13)
#define DETAILS   TAG(14)

#define PEERS(statement) EACH(if :: r != me -> statement :: else fi)
#define WHEN(condition, statement) if :: condition -> statement :: else fi

#define SET(memory, at, position, v) memory[at + (position) % 2] = v; memory[at + ((position) > 0)] = v
#define HAS(memory, at, position, v) (memory[at + (position) % 2] == v && memory[at + ((position) > 0)] == v)

/* Writes the outbox for rank r, and reads the inbox from it. A pair has no use for boards. */
#define PUT(position, forAll, tag) if \
	:: (forAll) && N > 2 -> SET(boards, BOARD(me, side), position, tag) \
	:: else -> SET(lanes, LANE(r), position, tag); SET(author, LANE(r), position, me) \
	fi
#define GET(position, forAll, tag) if \
	:: (forAll) && N > 2 -> assert(HAS(boards, BOARD(r, 1 - side), position, tag)) \
	:: else -> assert(HAS(lanes, LANE(r), position, tag) && HAS(author, LANE(r), position, r)) \
	fi

/* A reader that stages nothing may store what it has read. It spoils it here, which is no safer. */
#define WRITE_BACK(position) SET(lanes, LANE(r), position, 0)

#define STAGE(t) PEERS(PUT(POSITION(t), kind[call] == Spread, DATA(t)))

inline post() { step = (step + 1) % 256; POSTED(me).stamp = step }
inline postAndAwait(next) { post(); awaited = step; phase = next }

/* Each rank chooses without knowing the others' offers, and more freely than the code can. */
inline makeOffer() {
	if
	:: kind[call] != Huge -> mine = STAGED; d_step { STAGE(0) }
	:: kind[call] == Huge -> mine = 0
	:: kind[call] == Spread || kind[call] == Deal -> mine = NOTHING
	:: mine = INLINE; NEXT_SLOT.payload = SRC
	:: mine = DIRECT; SET(boards, BOARD(me, side), WHOLE, REFS)
	:: mine = ONE_PIECE; d_step { PEERS(PUT(WHOLE, kind[call] != Deal, SRC)) }
	fi
}

inline open() {
	if
	:: kind[call] == 0 ->
		planned[call] = 1;
		if
		:: kind[call] = Spread
		:: kind[call] = Spread; planned[call] = 2
		:: kind[call] = Deal
		:: kind[call] = Deal; planned[call] = 2
		:: kind[call] = AllReduce
		:: kind[call] = Scan
		:: kind[call] = Huge
		:: kind[call] = Mismatch
		fi
	:: else
	fi;
	makeOffer();
	NEXT_SLOT.offer = mine; NEXT_SLOT.call = SIGNATURE; mine = 0;
	postAndAwait(Opening)
}

/* Enough for a chunk to land where an earlier one was. The last call is there for its start. */
inline chooseChunks() {
	if
	:: chunks[call] == 0 ->
		if
		:: chunks[call] = 1
		:: chunks[call] = 2
		:: call < CALLS - 1 -> chunks[call] = 3
		:: call < CALLS - 1 && planned[call] == 2 -> chunks[call] = 4
		:: call < CALLS - 1 && planned[call] == 2 -> chunks[call] = 5
		fi
	:: else
	fi
}

/* Turn t of the staged path. Step awaited is turn t-LAG, or turn 0 if that is later. */
inline turn() {
	WHEN(t % LAG == 0, side = 1 - side); /* in a stream */
	if
	:: t < LAG || t - LAG >= chunks[call]
	:: else ->
		PEERS(WHEN(GIVES(r), GET(POSITION(t - LAG), kind[call] == Spread, DATA(t - LAG))));
		WHEN(!GIVES(me) && (kind[call] == Deal || N == 2), PEERS(WRITE_BACK(POSITION(t - LAG))));
		WHEN(REPLIES, PEERS(PUT(POSITION(t - 1), kind[call] == AllReduce, RESULT(t - 1))))
	fi;
	WHEN(REPLIES && t > 1, PEERS(GET(POSITION(t - 2), kind[call] == AllReduce, RESULT(t - 2))));
	WHEN(GIVES(me) && t < chunks[call], STAGE(t));
	WHEN(t < POSTS, post());
	t++;
	if
	:: t == POSTS + LAG -> phase = Idle; WHEN(ON_BOARDS, side = 1 - side; skew = 1 - skew)
	:: else -> WHEN(t > LAG, awaited = (awaited + 1) % 256)
	fi
}

/* The ranks take turns to publish part t of a huge element. */
inline relay() {
	if
	:: t < chunks[call] ->
		WHEN(me == t / 2, SET(boards, BOARD(me, side), WHOLE, DATA(t)));
		postAndAwait(Relaying)
	:: else -> phase = Idle
	fi
}

/* What follows the opening step. */
inline settle() {
	d_step {
		all = NOTHING;
		EACH(
			assert(POSTED(r).call == SIGNATURE);
			all = all & POSTED(r).offer;
			givers = givers | (POSTED(r).offer != NOTHING) << r
		)
	}
	if
	:: kind[call] == Mismatch -> NEXT_SLOT.payload = DETAILS; postAndAwait(Describing)
	:: kind[call] != Mismatch && all & INLINE ->
		d_step { PEERS(assert(!GIVES(r) || POSTED(r).payload == SRC)) }
		phase = Idle
	:: kind[call] != Mismatch && all == ONE_PIECE ->
		side = 1 - side; /* in one piece */
		d_step { PEERS(WHEN(GIVES(r), GET(WHOLE, kind[call] != Deal, SRC))) }
		phase = Idle
	:: kind[call] != Mismatch && all == DIRECT ->
		d_step { PEERS(assert(!GIVES(r) || HAS(boards, BOARD(r, side), WHOLE, REFS))) }
		postAndAwait(Closing)
	:: else ->
		chooseChunks();
		if
		:: all == STAGED -> t = 1; phase = Turning
		:: all != STAGED && kind[call] == Huge -> relay()
		:: else ->
			d_step { WHEN(GIVES(me), STAGE(0)); /* again, after mixed offers */ t = 1 }
			postAndAwait(Turning)
		fi
	fi;
	all = 0
}

/* Nobody expects a call's tags once all have finished it. Wiping them merges states. */
#define STALE(tag) ((tag) / 16 == call)
#define WIPE(tag)  tag = (STALE(tag) -> 0 : tag)

inline forget() {
	do
	:: r < N * N * 2 ->
		WHEN(STALE(lanes[r]), lanes[r] = 0; author[r] = 0);
		WHEN(r < BOARDS * N * 2, WIPE(boards[r]));
		WHEN(r < SLOTS * N, WIPE(slots[r].payload));
		WHEN(r < SLOTS * N && STALE(slots[r].call), slots[r].call = 0; slots[r].offer = 0);
		r++
	:: else -> break
	od;
	r = 0; kind[call] = 0; planned[call] = 0; chunks[call] = 0
}

inline finish() {
	finished[call]++;
	WHEN(finished[call] == N, forget());
	call++; t = 0; givers = 0
}

/* A rank that opens the group gets new pages for its part, whatever its peers have done by then. */
inline localize() {
	d_step {
		SET(boards, BOARD(me, 0), WHOLE, 0); SET(boards, BOARD(me, 1), WHOLE, 0);
		PEERS(SET(lanes, 2 * (me * N + r), WHOLE, 0))
	}
}

active [N] proctype rank() {
	byte me = _pid, step = FIRST, awaited = FIRST, call, t, r, mine, all, givers;
	bit side;
	bit skew; /* between the sides of the lanes and of the boards */
	mtype phase = Idle;
	atomic { localize(); open() }
	do
	:: atomic {
		EVERY(STAMPED) -> /* AwaitStep */
		if
		:: phase == Opening -> settle()
		:: phase == Describing -> d_step { PEERS(assert(POSTED(r).payload == DETAILS)) }; phase = Idle
		:: phase == Closing -> phase = Idle
		:: phase == Turning -> d_step { turn() }
		:: phase == Relaying ->
			assert(HAS(boards, BOARD(t / 2, side), WHOLE, DATA(t)));
			side = 1 - side; /* in a relay */
			t++; relay()
		fi;
		if
		:: phase == Idle ->
			d_step { finish() }
			if :: call == CALLS -> break :: else -> open() fi
		:: else
		fi
	}
	od
}
