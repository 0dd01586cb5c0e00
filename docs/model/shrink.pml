/*
 * Shrink, while ranks die, close, or give up and try again, and while an earlier call
 * of the last rank is still on the direct path. Follows internal/group/shrink.go.
 *
 *   - All the ranks whose Shrink succeeds get the same group.
 *   - It leaves out no rank that is neither dead nor closed.
 *   - No peer writes to a buffer once any Shrink has succeeded.
 *   - Nobody waits for ever: in Shrink, or in the new group for one that never opens it.
 *
 * A group is a bit for each of its ranks, plus its proposer to tell blocks apart.
 */

#include "ranks.pml"

#ifndef FAULTS
#define FAULTS 2
#endif
#define WRITER (N - 1)

#define SHRINKING 1
#define MOVED     2

bool broken, busy[N], closed[N]
bool dead[N] /* the kernel has dropped its lock */
bool gone[N] /* and some rank's Probe has found that out */
byte shrink[N], successor
bool vacated[N] /* Closed, in the successor */
byte faults

/* Only the assertions read these. */
byte agreed  /* what the first Shrink to succeed returned */
bool kept[N] /* its Shrink succeeded before it closed the old group */

#define IN(group, r) (((group) >> (r) & 1) != 0)
#define GONE(r)      ((r) != me && (closed[r] || gone[r]))
#define HOLDS_UP(r)  (GONE(r) -> busy[r] && !gone[r] : shrink[r] == 0)
#define OBJECTS(r)   ((r) < me && !GONE(r) || HOLDS_UP(r))
#define MEMBER(r)    (GONE(r) -> 0 : 1 << (r))
#define ACCOUNTED(r) (!IN(next, r) || shrink[r] == MOVED || vacated[r] || gone[r])
#define NOTICED(r)   (!dead[r] || gone[r])

inline propose() {
	next = MEMBER(0); next = next | MEMBER(1); next = next | MEMBER(N - 1);
	d_step {
		if :: successor == 0 -> successor = next | me << N :: else fi;
		next = 0; r = 0
	}
}

inline vacate(peer) {
	d_step {
		if
		:: closed[peer] && shrink[peer] != MOVED -> assert(!kept[peer]); vacated[peer] = true
		:: else
		fi
	}
}

/* Leaves next at 0 if this rank is not in the successor. */
inline move() {
	if
	:: d_step { IN(successor, me) -> next = successor; shrink[me] = MOVED; kept[me] = !closed[me] }
		vacate((me + 1) % N); vacate((me + N - 1) % N)
	:: d_step { !IN(successor, me) -> assert(closed[me]) }
	fi
}

active [N] proctype rank() {
	byte me = _pid, next;
	byte r; /* mayPropose has passed the ranks below r, each at its own moment */
	{
		broken = true; /* revoke */
		do /* It sleeps while none of these holds. */
		:: d_step { shrink[me] == 0 && !busy[me] -> shrink[me] = SHRINKING }
		:: d_step { closed[me] -> r = 0 }
			break
		:: d_step { successor != 0 -> r = 0 }
			move(); break
		:: d_step { r < N && (r > 0 || successor == 0) && !OBJECTS(r) -> r++ }
		:: r == N -> propose()
		:: d_step { faults < FAULTS -> faults++; shrink[me] = 0; r = 0 } /* ctx ends; it calls again */
		od;

		if
		:: d_step { next != 0 -> assert(agreed == 0 || agreed == next); agreed = next }
			closed[me] = true;
			EVERY(ACCOUNTED) /* the first collective in the new group */
		:: d_step { next == 0 -> shrink[me] = 0 }
			if
			:: successor != 0 -> move(); vacated[me] = true /* declineSuccessor */
			:: else
			fi
		fi
	} unless { dead[me] }
}

/* Another goroutine of one rank, in withLoans. */
active proctype writer() {
	{
		busy[WRITER] = true;
		if
		:: !broken && !closed[WRITER] -> assert(agreed == 0) /* it writes */
		:: else
		fi;
		busy[WRITER] = false
	} unless { dead[WRITER] }
}

active proctype fate() {
	byte victim;
	do
	:: atomic {
		faults < FAULTS -> faults++;
		if :: victim = 0 :: victim = 1 :: victim = N - 1 fi;
		if :: dead[victim] = true :: closed[victim] = true fi;
		victim = 0
	}
	:: atomic { dead[0] && !gone[0] -> gone[0] = true }
	:: atomic { dead[1] && !gone[1] -> gone[1] = true }
	:: atomic { dead[N - 1] && !gone[N - 1] -> gone[N - 1] = true }
	:: EVERY(NOTICED) -> break
	od
}
