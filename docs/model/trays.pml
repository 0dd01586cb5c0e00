/*
 * Two ranks that send each other eager messages and then perhaps a long one, in their two trays
 * or in the rings. Follows internal/core/mail/copy.go.
 *
 *   - Every chunk is read as it was written, and in order, even if its sender has died.
 *   - A long message gets through, though nobody may ever ask for the eager ones.
 */

#define EAGER  2
#define CHUNKS 2
#define RING   2 /* in a record, in place of a tray's number */
#define NONE   3

chan ring[2] = [EAGER + 1] of { byte, byte } /* from each rank: a tray, or RING and the data */
byte tray[2]
bool taken[2], dead[2]
bool streams[2] /* it has a long message, which the other has granted */
bool ready[2]

#define peer        (1 - me)
#define LAST(r)     (streams[r] -> EAGER + CHUNKS : EAGER)
#define STREAMING   (streams[me] && sent >= EAGER && sent < LAST(me))
#define FILLING     (streams[peer] && got < LAST(peer))
#define LISTENING   (FILLING || receiving)
#define ROOM        (len(ring[me]) <= EAGER)
#define NEWS        (len(ring[peer]) > 0)
#define DATUM(r, n) (16 * r + n + 1)

inline claim(i) { atomic { !taken[i] -> taken[i] = true }; t = i }

inline fill() { tray[t] = DATUM(me, sent); ring[me]!t, 0; sent++ }

active [2] proctype rank() {
	byte me = _pid, sent, got, t, datum;
	bool receiving; /* it has a receive that names the peer, for a tag that never comes */
	atomic {
		if :: streams[me] = true :: skip fi;
		if :: receiving = true :: skip fi;
		ready[me] = true
	}
	ready[peer];
	{
		do
		:: sent < LAST(me) && ROOM && !(taken[0] && taken[1] && STREAMING && LISTENING) -> /* putData */
			t = NONE;
			if :: claim(0) :: taken[0] fi;
			if :: t == NONE -> if :: claim(1) :: taken[1] fi :: else fi;
			if
			:: t != NONE -> fill()
			:: t == NONE && STREAMING && LISTENING /* It waits for a tray. */
			:: else -> ring[me]!RING, DATUM(me, sent); sent++
			fi;
			t = 0
		:: LISTENING && NEWS -> /* take */
			ring[peer]?<t, datum>;
			if :: t != RING -> datum = tray[t] :: else fi;
			assert(datum == DATUM(peer, got));
			if
			:: t != RING && got >= EAGER && STREAMING && ROOM -> fill() /* It goes back full. */
			:: t != RING -> taken[t] = false
			:: else
			fi;
			d_step { got++; t = 0; datum = 0 }
			ring[peer]?_, _
		:: sent == LAST(me) && !LISTENING || dead[peer] -> break
		:: sent == LAST(me) && !FILLING && !NEWS ->
end:			NEWS
		od
	} unless { dead[me] }
}

active proctype fault() {
	if :: dead[0] = true :: skip fi
}
