/*
 * The threads of one rank share out a batch, and none is at work once the caller goes on to post,
 * return or panic. Follows internal/engine/crew.go.
 *
 * A batch has two to N parts, and any may fault. Process 0 is the caller, and process i the helper of
 * part i, which may be slow to start, and may end whenever it finds no work.
 */

#ifndef BATCHES
#define BATCHES 3
#endif

bool ready[N], attended[N];
byte count, left;
bool panicked;

/* Only assertions read these. open says that the caller has a batch, and lends its buffers. */
bool open, faulted;
byte done[N];

inline doPart(p) {
	atomic {
		assert(open && p < count);
		done[p]++;
		if :: fault = true; faulted = true :: skip fi
	};
	if :: fault -> panicked = true; fault = false :: else fi;
	left-- /* last */
}

/* A helper may still be in this loop when the next batch comes, with another count. */
inline work(own) {
	parts = count;
	doPart(own);
	for (k : 1 .. parts - 1) {
		i = (own + k) % parts;
		if
		:: atomic { ready[i] -> ready[i] = false }; doPart(i)
		:: !ready[i]
		fi
	};
	atomic { parts = 0; k = 0; i = 0 }
}

active proctype caller() {
	byte batch, parts, k, i;
	bool fault;
	for (batch : 1 .. BATCHES) {
		atomic { open = true; if :: count = 2 :: count = N fi };
		left = count;
		for (i : 1 .. count - 1) {
			ready[i] = true;
			attended[i] = true
		};
		work(0);
		left == 0; /* also after a fault of its own */
		atomic {
			assert(panicked == faulted);
			for (i : 0 .. N - 1) { assert(done[i] == (i < count)); done[i] = 0 };
			open = false; panicked = false; faulted = false
		}
	}
}

active [N - 1] proctype helper() {
	byte parts, k, i;
	bool fault;
end:
	do
	:: attended[_pid] ->
		do
		:: atomic { ready[_pid] -> ready[_pid] = false }; work(_pid)
		:: break
		od;
		attended[_pid] = false
	od
}
