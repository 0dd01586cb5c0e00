/* huddle: collectives for the processes of one Linux machine, through shared memory.
 *
 *     go build -buildmode=c-shared -o libhuddle.so ./cmd/libhuddle
 *
 * The calls are those of the Go package collective, with the same guarantees, and ranks
 * written in C and in Go can share a job. Every function is safe from any thread. A comm
 * runs one collective at a time, and refuses another thread's meanwhile.
 *
 * The library starts at its first call, and does not survive a fork after that. In such a child,
 * every call returns HUDDLE_FORKED and leaves the parent's comms alone.
 *
 * It leaves the host's signal handlers, blocked signals, limits, floating-point settings and CPU
 * affinity as they were, and reads the environment in huddle_join. The caller's functions that it
 * calls run with the default floating-point settings. docs/c.md has the details.
 *
 * Zero a struct that begins with struct_size, and set that to its sizeof. Such a struct may gain
 * fields, and one of another size than the library's is refused.
 */
#ifndef HUDDLE_H
#define HUDDLE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Handles. One that has been closed or released gives an error, never a crash. */
typedef struct huddle_comm_handle *huddle_comm; /* one rank's place in a group */
typedef struct huddle_work_handle *huddle_work; /* an operation in the background */

/* ---- Errors ---- */

/* What a call returns. Later versions may add kinds of failure. */
typedef enum {
	HUDDLE_OK = 0,
	HUDDLE_PENDING = 1,     /* not a failure: the work or the message is still to come */
	HUDDLE_INVALID = 2,     /* this rank's argument is bad; the comm still works */
	HUDDLE_MISMATCH = 3,    /* ranks disagree, or a peer's argument is bad; the comm still works */
	HUDDLE_PEER_LOST = 4,   /* a rank that the call needs has died or closed the comm */
	HUDDLE_ABORTED = 5,     /* a rank has broken the comm */
	HUDDLE_CLOSED = 6,      /* this rank has closed the comm */
	HUDDLE_TIMED_OUT = 7,   /* in a collective, this breaks the comm */
	HUDDLE_INTERRUPTED = 8, /* see huddle_set_interrupt */
	HUDDLE_FORKED = 9,      /* the caller is a forked child */
	HUDDLE_FAILED = 10,     /* anything else, such as a lack of memory */
} huddle_status;

/* The text of this thread's latest failure, which stays valid until its next. */
const char *huddle_error_text(void);

/* Returns how many ranks are at fault in this thread's latest failure, and stores up to
 * max of them. */
size_t huddle_error_ranks(int *ranks, size_t max);

/* While this thread waits in a collective, or in huddle_join, huddle_group, huddle_shrink,
 * huddle_wait or huddle_wait_any, the library calls interrupted on it about every 50 ms, and gives
 * up if the result is not 0. A collective that it was running then breaks the comm; the two waits
 * may also return HUDDLE_PENDING. Null turns it off. Later versions may call it from other waits too.
 *
 * interrupted may call the library, where nothing then waits: huddle_wait takes any timeout for 0,
 * and the other calls that could wait return HUDDLE_INVALID. */
void huddle_set_interrupt(int (*interrupted)(void *arg), void *arg);

/* ---- Groups ---- */

typedef struct {
	size_t struct_size;
	const char *name; /* where the ranks meet; concurrent jobs need different names */
	int rank;
	int size;
	double timeout;  /* longest wait without progress, in seconds: 0 is 600, and below 0 is none */
	const char *dir; /* if set, a directory to meet in, for ranks in separate networks */
} huddle_config;

/* Waits for all the ranks of a job. With a null config it asks the launcher, such as
 * huddle run, torchrun, mpirun or srun; without one, the job has one rank. */
huddle_status huddle_join(const huddle_config *config, huddle_comm *comm);

/* These return -1 if there is no such comm or member. The origin is the rank that a member
 * had in the job, before any split or shrink. */
int huddle_rank(huddle_comm comm);
int huddle_size(huddle_comm comm);
int huddle_origin(huddle_comm comm, int rank);

/* A collective that groups the ranks by color, and numbers them by key. A negative color
 * gives a null comm. */
huddle_status huddle_split(huddle_comm comm, int color, int key, huddle_comm *part);

/* Makes a comm of some ranks of comm's job, given by their origins in their new order. Only those
 * members call it, all with the same origins and name (null is ""), and it waits for them. Calls
 * that differ in either are independent, and a rank may have 63 in progress. A name may be used again.
 *
 * It takes no turn on comm, and works even if that is broken. The group counts as split from comm,
 * so a later huddle_shrink of comm breaks it. timeout is as in huddle_config, for this call and for
 * the group's. The ranks at fault in an error are numbered as in the group. */
huddle_status huddle_group(huddle_comm comm, const int *origins, size_t count, const char *name, double timeout, huddle_comm *group);

/* Replaces this rank's timeouts for later calls on comm. Both are as in huddle_config. The first also
 * applies to huddle_shrink. A comm from huddle_split or huddle_shrink starts with its parent's. */
huddle_status huddle_set_timeouts(huddle_comm comm, double collectives, double messages);

/* Returns how many members have died or closed comm, and stores up to max of them. It never waits,
 * breaks nothing, and works on a broken comm. It returns 0 if there is no such comm. */
size_t huddle_lost(huddle_comm comm, int *ranks, size_t max);

/* Breaks comm, and makes a new one of the ranks that are left. It waits for all of them to call it. */
huddle_status huddle_shrink(huddle_comm comm, huddle_comm *survivors);

/* Breaks comm: pending and later calls fail on every rank, with the text of cause. */
huddle_status huddle_abort(huddle_comm comm, const char *cause);

/* Leaves the group without waiting for any peer, and fails this rank's pending calls. It is
 * harmless twice. */
huddle_status huddle_close(huddle_comm comm);

/* ---- Collectives ---- */

typedef enum {
	HUDDLE_INT8 = 1,
	HUDDLE_INT16 = 2,
	HUDDLE_INT32 = 3,
	HUDDLE_INT64 = 4,
	HUDDLE_UINT8 = 5,
	HUDDLE_UINT16 = 6,
	HUDDLE_UINT32 = 7,
	HUDDLE_UINT64 = 8,
	HUDDLE_FLOAT16 = 9,
	HUDDLE_BFLOAT16 = 10,
	HUDDLE_FLOAT32 = 11,
	HUDDLE_FLOAT64 = 12,
	HUDDLE_BOOL = 13,       /* a byte, 0 or 1: sum and max are or; product and min are and */
	HUDDLE_COMPLEX64 = 14,  /* two floats: sum and mean only */
	HUDDLE_COMPLEX128 = 15, /* two doubles: sum and mean only */
} huddle_type;

/* Reductions go in rank order, so their bits are the same on every rank and in every run. */
typedef enum {
	HUDDLE_SUM = 1,
	HUDDLE_MEAN = 2, /* not for integers */
	HUDDLE_PRODUCT = 3,
	HUDDLE_MIN = 4,
	HUDDLE_MAX = 5,
	HUDDLE_AND = 6, /* these three are for integers and bools only */
	HUDDLE_OR = 7,
	HUDDLE_XOR = 8,
} huddle_op;

/* A buffer of n elements has a shard for each rank, in rank order. Each has n / size
 * elements, and the first n % size have one more, unless the call gives counts. A buffer
 * that only the root uses is ignored elsewhere. */
typedef enum {
	HUDDLE_BARRIER = 1,        /* waits for all ranks */
	HUDDLE_BROADCAST = 2,      /* dst = the root's dst */
	HUDDLE_ALLREDUCE = 3,      /* dst = the reduction of all ranks' src */
	HUDDLE_REDUCE = 4,         /* the root's dst = that reduction */
	HUDDLE_REDUCE_SCATTER = 5, /* dst = this rank's shard of that reduction; takes src_counts */
	HUDDLE_SCAN = 6,           /* dst = the reduction of the src of ranks 0 to this one */
	HUDDLE_ALLGATHER = 7,      /* shard r of dst = rank r's src; takes dst_counts */
	HUDDLE_GATHER = 8,         /* the same on the root only; takes dst_counts, on every rank */
	HUDDLE_SCATTER = 9,        /* dst = this rank's shard of the root's src; takes src_counts, on every rank */
	HUDDLE_ALLTOALL = 10,      /* shard r of dst = this rank's shard of rank r's src; takes both counts */
} huddle_kind;

typedef struct {
	void *data;
	size_t count; /* of elements */
} huddle_piece;

/* One collective. If the ranks disagree about it, or one has a bad argument, it fails on every
 * rank before any buffer has changed. A buffer, an op, a combine or a root that its kind does not
 * use is ignored, and a barrier has only a timeout, a label and invalid.
 *
 * dst and src may be the same, or one may be exactly this rank's shard of the other. Any other
 * overlap is refused, as is any in an all-to-all with counts. */
typedef struct {
	size_t struct_size;
	huddle_kind kind;
	huddle_type type;
	huddle_op op;
	int root;
	void *dst;
	size_t dst_count; /* of elements */
	const void *src;
	size_t src_count;

	double timeout; /* if above 0, the seconds that the whole call may take, in place of the comm's timeout */

	/* If set, these replace dst or src: the buffer is the pieces, as if joined end to end. */
	const huddle_piece *dst_pieces;
	size_t dst_piece_count;
	const huddle_piece *src_pieces;
	size_t src_piece_count;
	/* If not 0, an all-gather, a reduce-scatter or a broadcast applies to each pair of pieces instead.
	 * It is refused with any other kind, with counts, and with a buffer that is not in pieces. */
	int each;

	/* If set, the length of each rank's shard of dst or src. */
	const size_t *dst_counts;
	const size_t *src_counts;

	const char *label;   /* if set, a name that the ranks must agree on, such as a tensor's */
	const char *invalid; /* if set, why the caller cannot make this call; it then fails on every rank */

	/* If dst_type is set, an allreduce or a reduce-scatter with HUDDLE_SUM stores the sum times
	 * scale, rounded once to that type. Both types are floats, and there are no pieces or counts.
	 * A scale needs dst_type, even if that is the same as type. */
	double scale;
	huddle_type dst_type;

	/* If set, this replaces op. It combines next into acc element by element, in rank order, on
	 * any part of the buffer and on any rank, but on one thread at a time. It is refused in a scan, and
	 * with each or dst_type. Ranks can compare only whether they have a function, so name it in the label. */
	void (*combine)(void *acc, const void *next, size_t count, void *arg);
	void *combine_arg;
} huddle_call;

/* Runs a collective, after any that were started in the background. */
huddle_status huddle_do(huddle_comm comm, const huddle_call *call);

/* A large collective may use the rank's other CPUs. If background is not 0, this thread's leave them
 * to the program, as those of huddle_start do. It is for a framework's own background thread. */
void huddle_set_background(int background);

/* Short forms of huddle_do. count is the length of the shorter buffer. */
huddle_status huddle_barrier(huddle_comm comm);
huddle_status huddle_broadcast(huddle_comm comm, void *buf, size_t count, huddle_type type, int root);
huddle_status huddle_allreduce(huddle_comm comm, void *dst, const void *src, size_t count, huddle_type type, huddle_op op);
huddle_status huddle_reduce_scatter(huddle_comm comm, void *dst, const void *src, size_t count, huddle_type type, huddle_op op);
huddle_status huddle_allgather(huddle_comm comm, void *dst, const void *src, size_t count, huddle_type type);

/* ---- Messages ----
 *
 * Those between two ranks with one tag, from 0 up, arrive in order. They are safe beside each
 * other and beside collectives. A send may wait for its receive. A receive of the wrong type,
 * or with too little room, returns HUDDLE_MISMATCH and leaves the message queued. Any
 * huddle_message pointer may be null. */

enum {
	HUDDLE_ANY_SOURCE = -2147483647 - 1,
	HUDDLE_ANY_TAG = -2147483647 - 1,
};

typedef struct {
	int source;
	int tag;
	size_t count; /* of elements */
} huddle_message;

huddle_status huddle_send(huddle_comm comm, const void *src, size_t count, huddle_type type, int to, int tag);
huddle_status huddle_recv(huddle_comm comm, void *dst, size_t count, huddle_type type, int from, int tag, huddle_message *message);

/* Sends and receives at once, so that ranks that all call it cannot deadlock. */
huddle_status huddle_sendrecv(huddle_comm comm, void *dst, size_t dst_count, const void *src, size_t src_count, huddle_type type, int from, int to, int tag, huddle_message *message);

/* These describe the message that a receive would get. If there is none yet, the first waits
 * and the second returns HUDDLE_PENDING. */
huddle_status huddle_probe(huddle_comm comm, huddle_type type, int from, int tag, huddle_message *message);
huddle_status huddle_try_probe(huddle_comm comm, huddle_type type, int from, int tag, huddle_message *message);

/* ---- Background work ----
 *
 * A work takes its place in the comm's order when it is started, and owns its buffers until
 * huddle_wait has seen it end. Everything else that describes it is copied. A small one may take a
 * millisecond or two to begin, unless a wait without limit comes first and runs it at once. */

huddle_status huddle_start(huddle_comm comm, const huddle_call *call, huddle_work *work);
huddle_status huddle_start_send(huddle_comm comm, const void *src, size_t count, huddle_type type, int to, int tag, huddle_work *work);
huddle_status huddle_start_recv(huddle_comm comm, void *dst, size_t count, huddle_type type, int from, int tag, huddle_work *work);

/* Runs a function on another thread, with no other collective of comm between its own. It is lent a
 * comm for those, which is closed when it returns; on that thread, comm stands for the lent one. To
 * give up on calls that its peers expect, it aborts either. The work fails only if the function was
 * not run. */
huddle_status huddle_start_function(huddle_comm comm, void (*function)(huddle_comm lent, void *arg), void *arg, huddle_work *work);

/* Returns the work's outcome, as often as it is asked, or HUDDLE_PENDING if there is none after
 * timeout seconds. Below 0 there is no limit. message is for a receive. */
huddle_status huddle_wait(huddle_work work, double timeout, huddle_message *message);

/* Waits until one of the works has ended, stores its index and returns its outcome. It skips
 * null works, and stores -1 if all are null or it is interrupted. */
huddle_status huddle_wait_any(const huddle_work *works, size_t count, int *index);

/* Frees the handle. It does not stop the work. */
huddle_status huddle_release(huddle_work work);

/* ---- Shared buffers ----
 *
 * Both kinds are zeroed, and last until huddle_free, even if the comm is closed. Asking for no
 * bytes gives a null pointer. */

/* Memory that peers reach directly, in the calls where that is faster than staging. */
huddle_status huddle_alloc(huddle_comm comm, size_t bytes, void **data);

/* A collective that gives every rank the same memory. Each frees its own view. */
huddle_status huddle_alloc_shared(huddle_comm comm, size_t bytes, void **data);

/* It never waits. The memory goes back once the calls that had begun, and may be using it, have ended. */
huddle_status huddle_free(void *data);

/* ---- Statistics ---- */

/* Later versions may add paths, and choose among them differently. */
typedef enum {
	HUDDLE_INLINE = 1, /* with the call's header */
	HUDDLE_STAGED = 2, /* through staging memory */
	HUDDLE_DIRECT = 3, /* between the ranks' own buffers */
} huddle_path;

/* The collectives that this rank has completed on one comm. */
typedef struct {
	size_t struct_size;
	int64_t calls;
	int64_t bytes;        /* in the larger of each call's two buffers */
	int64_t staged_bytes; /* that it copied into staging memory */
	double waited;        /* seconds spent waiting for peers, in messages too */
	huddle_path path;     /* how the last one moved its data; 0 before the first */
} huddle_stats;

huddle_status huddle_get_stats(huddle_comm comm, huddle_stats *stats);

/* Stores, for each of the first count members, the seconds that this rank has waited with that
 * one last to arrive. */
huddle_status huddle_waited_for(huddle_comm comm, double *seconds, size_t count);

#ifdef __cplusplus
}
#endif

#endif
