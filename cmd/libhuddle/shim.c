//go:build linux && cgo

/* The functions of huddle.h. Each calls its twin in Go, after doing what Go cannot: refusing
 * to enter a runtime that a fork has left without its threads, readying the thread (guest.h),
 * and keeping from Go pointers that point nowhere and structs of another size. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "guest.h"
#include "shim.h"

/* This keeps the twins, whose names are as plain as goSend, out of the library's symbols. */
#pragma GCC visibility push(hidden)
#include "_cgo_export.h"
#pragma GCC visibility pop

/* A thread's latest failure. It is on the heap because a library that holds Go gets only the
 * few bytes of thread-local storage that the loader has to spare. */
typedef struct {
	size_t count;
	char *text;
	int ranks[];
} failure;

static pthread_key_t latest;

__attribute__((constructor)) static void set_up(void) { pthread_key_create(&latest, free); }

void keep_failure(const char *text, size_t length, const int *ranks, size_t count) {
	free(pthread_getspecific(latest));
	failure *f = calloc(1, sizeof *f + count * sizeof *ranks + length + 1);
	pthread_setspecific(latest, f);
	if (!f) return;
	f->count = count;
	for (size_t i = 0; i < count; i++) f->ranks[i] = ranks[i];
	f->text = memcpy(f->ranks + count, text, length);
}

const char *huddle_error_text(void) {
	const failure *f = pthread_getspecific(latest);
	return f ? f->text : "";
}

size_t huddle_error_ranks(int *ranks, size_t max) {
	const failure *f = pthread_getspecific(latest);
	if (!f) return 0;
	for (size_t i = 0; ranks && i < f->count && i < max; i++) ranks[i] = f->ranks[i];
	return f->count;
}

static huddle_status refuse(huddle_status status, const char *text) {
	keep_failure(text, strlen(text), NULL, 0);
	return status;
}

static huddle_status refuse_child(void) {
	return refuse(HUDDLE_FORKED, "huddle: this process was forked from one that uses huddle, and cannot call it; "
	                             "start it with exec, as multiprocessing's spawn does");
}

static void follow_cpus_if_due(void) {
	static _Atomic int64_t last;
	if (look_is_due(&last)) follow_cpus();
}

/* The value of a call into Go, or else of if_forked. */
#define GO_OR(if_forked, call)                           \
	(forked ? (if_forked) : __extension__({              \
		float_state host_state = enter_go();             \
		__auto_type result = (call);                     \
		leave_go(host_state);                            \
		result;                                          \
	}))
#define GO(call) GO_OR(refuse_child(), call)
#define START(call) GO((follow_cpus_if_due(), (call))) /* for work in the background */
#define ID(handle) ((uintptr_t)(handle))
#define DATA(pointer, count) ((count) && ID(pointer) >= lowest_address ? (void *)(pointer) : NULL)
#define INVALID(why) refuse(HUDDLE_INVALID, "huddle: invalid argument: " why)
#define OTHER_SIZE(type) "struct_size is not the size of this library's " #type "; set it, and build with this library's huddle.h"
#define NO_RESULT "the pointer for the result is null"

/* The value of a call that stores a handle or an address in *out, which stays null if it fails. */
#define STORING(out, call) ((out) ? (*(out) = NULL, (call)) : INVALID(NO_RESULT))

/* Takes this rank's part in a collective that it cannot make, so that its peers do not wait. */
static huddle_status refuse_collective(huddle_comm comm, const char *why) {
	return huddle_do(comm, &(huddle_call){.struct_size = sizeof(huddle_call), .invalid = why});
}

static THREAD_LOCAL int in_background;

void huddle_set_background(int background) { in_background = background; }

static inline checked_call *check_call(checked_call *checked, const huddle_call *theirs) {
	huddle_call *ours = &checked->call;
	if (theirs && theirs->struct_size == sizeof *ours)
		*ours = *theirs;
	else
		*ours = (huddle_call){.invalid = theirs ? OTHER_SIZE(huddle_call) : "the call is null"};
	ours->dst = DATA(ours->dst, ours->dst_count);
	ours->src = DATA(ours->src, ours->src_count);
	checked->label_length = ours->label ? strlen(ours->label) : 0;
	checked->background = in_background;
	return checked;
}

static THREAD_LOCAL struct {
	int (*function)(void *);
	void *arg;
	int running; /* the call that it interrupts cannot move, so its own calls must not wait */
} interrupt;

void huddle_set_interrupt(int (*function)(void *), void *arg) {
	interrupt.function = function;
	interrupt.arg = arg;
}

int interrupted(void) {
	follow_handlers();
	if (!interrupt.function || interrupt.running) return 0;
	interrupt.running = 1;
	int answer = interrupt.function(interrupt.arg);
	interrupt.running = 0;
	return answer;
}

/* GO, for a call that may wait. */
#define WAIT(call) (interrupt.running ? INVALID("a handler cannot run a collective, or wait, while it interrupts another call") : GO(call))

callback combine_of(const huddle_call *call) { return (callback){ID(call->combine), ID(call->combine_arg)}; }

void call_combine(callback combine, void *acc, const void *next, size_t count) {
	((void (*)(void *, const void *, size_t, void *))combine.function)(acc, next, count, (void *)combine.arg);
}

/* While this thread runs the function of a huddle_start_function: its comm, and the one that it is lent. */
static THREAD_LOCAL struct { uintptr_t comm, lent; } background;

void call_function(callback function, uintptr_t comm, uintptr_t lent) {
	background.comm = comm;
	background.lent = lent;
	((void (*)(huddle_comm, void *))function.function)((huddle_comm)lent, (void *)function.arg);
	background.comm = background.lent = 0;
}

/* ID, for a call that takes its turn among the collectives. On its own comm, a background function
 * would wait for itself. */
#define TURN(handle) (ID(handle) == background.comm ? background.lent : ID(handle))

huddle_status huddle_join(const huddle_config *config, huddle_comm *comm) {
	if (config && config->struct_size != sizeof *config) return STORING(comm, INVALID(OTHER_SIZE(huddle_config)));
	return STORING(comm, WAIT(goJoin((huddle_config *)config, (uintptr_t *)comm)));
}

int huddle_rank(huddle_comm comm) { return GO_OR(-1, goRank(ID(comm))); }
int huddle_size(huddle_comm comm) { return GO_OR(-1, goSize(ID(comm))); }
int huddle_origin(huddle_comm comm, int rank) { return GO_OR(-1, goOrigin(ID(comm), rank)); }

huddle_status huddle_split(huddle_comm comm, int color, int key, huddle_comm *part) {
	if (!part) return refuse_collective(comm, NO_RESULT);
	return STORING(part, WAIT(goSplit(TURN(comm), color, key, (uintptr_t *)part)));
}

huddle_status huddle_group(huddle_comm comm, const int *origins, size_t count, const char *name, double timeout, huddle_comm *group) {
	return STORING(group, WAIT(goGroup(ID(comm), DATA(origins, count), count, (char *)name, timeout, (uintptr_t *)group)));
}

huddle_status huddle_set_timeouts(huddle_comm comm, double collectives, double messages) {
	return GO(goSetTimeouts(ID(comm), collectives, messages));
}

size_t huddle_lost(huddle_comm comm, int *ranks, size_t max) { return GO_OR(0, goLost(ID(comm), ranks, ranks ? max : 0)); }

huddle_status huddle_shrink(huddle_comm comm, huddle_comm *survivors) {
	return STORING(survivors, WAIT(goShrink(ID(comm), (uintptr_t *)survivors)));
}

huddle_status huddle_abort(huddle_comm comm, const char *cause) { return GO(goAbort(ID(comm), (char *)cause)); }
huddle_status huddle_close(huddle_comm comm) { return GO(goClose(ID(comm))); }

/* A call with so few elements is never shared among threads. */
enum { unshared_count = 128 };

huddle_status huddle_do(huddle_comm comm, const huddle_call *call) {
	checked_call ours;
	const huddle_call *c = &check_call(&ours, call)->call;
	int large = c->dst_count + c->src_count > unshared_count || c->dst_pieces || c->src_pieces;
	return WAIT((large ? follow_cpus_if_due() : (void)0, goDo(TURN(comm), &ours)));
}

static huddle_status do_short(huddle_comm comm, huddle_kind kind, void *dst, size_t dst_count, const void *src,
                              size_t src_count, huddle_type type, huddle_op op, int root) {
	return huddle_do(comm, &(huddle_call){.struct_size = sizeof(huddle_call), .kind = kind, .type = type, .op = op, .root = root,
	                                      .dst = dst, .dst_count = dst_count, .src = src, .src_count = src_count});
}

huddle_status huddle_barrier(huddle_comm comm) { return do_short(comm, HUDDLE_BARRIER, NULL, 0, NULL, 0, 0, 0, 0); }

huddle_status huddle_broadcast(huddle_comm comm, void *buf, size_t count, huddle_type type, int root) {
	return do_short(comm, HUDDLE_BROADCAST, buf, count, NULL, 0, type, 0, root);
}

huddle_status huddle_allreduce(huddle_comm comm, void *dst, const void *src, size_t count, huddle_type type, huddle_op op) {
	return do_short(comm, HUDDLE_ALLREDUCE, dst, count, src, count, type, op, 0);
}

huddle_status huddle_reduce_scatter(huddle_comm comm, void *dst, const void *src, size_t count, huddle_type type, huddle_op op) {
	return do_short(comm, HUDDLE_REDUCE_SCATTER, dst, count, src, count * huddle_size(comm), type, op, 0);
}

huddle_status huddle_allgather(huddle_comm comm, void *dst, const void *src, size_t count, huddle_type type) {
	return do_short(comm, HUDDLE_ALLGATHER, dst, count * huddle_size(comm), src, count, type, 0, 0);
}

/* The fields of a transfer's two halves. */
#define SENDING(pointer, count) .src = DATA(pointer, count), .src_count = (count), .to = to
#define RECEIVING(pointer, count) .dst = DATA(pointer, count), .dst_count = (count), .from = from

huddle_status huddle_send(huddle_comm comm, const void *src, size_t count, huddle_type type, int to, int tag) {
	transfer x = {verb_send, type, tag, SENDING(src, count)};
	return WAIT(goExchange(ID(comm), &x, NULL));
}

huddle_status huddle_recv(huddle_comm comm, void *dst, size_t count, huddle_type type, int from, int tag, huddle_message *message) {
	transfer x = {verb_recv, type, tag, RECEIVING(dst, count)};
	return WAIT(goExchange(ID(comm), &x, message));
}

huddle_status huddle_sendrecv(huddle_comm comm, void *dst, size_t dst_count, const void *src, size_t src_count,
                              huddle_type type, int from, int to, int tag, huddle_message *message) {
	transfer x = {verb_sendrecv, type, tag, SENDING(src, src_count), RECEIVING(dst, dst_count)};
	return WAIT(goExchange(ID(comm), &x, message));
}

huddle_status huddle_probe(huddle_comm comm, huddle_type type, int from, int tag, huddle_message *message) {
	transfer x = {verb_probe, type, tag, .from = from};
	return WAIT(goExchange(ID(comm), &x, message));
}

huddle_status huddle_try_probe(huddle_comm comm, huddle_type type, int from, int tag, huddle_message *message) {
	transfer x = {verb_probe, type, tag, .from = from};
	return GO(goTryProbe(ID(comm), &x, message));
}

huddle_status huddle_start(huddle_comm comm, const huddle_call *call, huddle_work *work) {
	checked_call ours;
	if (!work) return refuse_collective(comm, NO_RESULT);
	return STORING(work, START(goStart(TURN(comm), check_call(&ours, call), (uintptr_t *)work)));
}

huddle_status huddle_start_send(huddle_comm comm, const void *src, size_t count, huddle_type type, int to, int tag, huddle_work *work) {
	transfer x = {verb_send, type, tag, SENDING(src, count)};
	return STORING(work, START(goStartExchange(ID(comm), &x, (uintptr_t *)work)));
}

huddle_status huddle_start_recv(huddle_comm comm, void *dst, size_t count, huddle_type type, int from, int tag, huddle_work *work) {
	transfer x = {verb_recv, type, tag, RECEIVING(dst, count)};
	return STORING(work, START(goStartExchange(ID(comm), &x, (uintptr_t *)work)));
}

huddle_status huddle_start_function(huddle_comm comm, void (*function)(huddle_comm, void *), void *arg, huddle_work *work) {
	if (!work) return refuse_collective(comm, NO_RESULT);
	if (!function) return STORING(work, refuse_collective(comm, "the function is null"));
	return STORING(work, START(goStartFunction(TURN(comm), (callback){ID(function), ID(arg)}, (uintptr_t *)work)));
}

huddle_status huddle_wait(huddle_work work, double timeout, huddle_message *message) {
	return GO(goWait(ID(work), interrupt.running ? 0 : timeout, message));
}

huddle_status huddle_wait_any(const huddle_work *works, size_t count, int *index) {
	if (!index) return INVALID(NO_RESULT);
	*index = -1;
	if (!works && count) return INVALID("the list of works is null");
	return WAIT(goWaitAny(DATA(works, count), count, index));
}

huddle_status huddle_release(huddle_work work) { return GO(goRelease(ID(work))); }

huddle_status huddle_alloc(huddle_comm comm, size_t bytes, void **data) {
	return STORING(data, GO(goAlloc(ID(comm), bytes, (uintptr_t *)data)));
}

huddle_status huddle_alloc_shared(huddle_comm comm, size_t bytes, void **data) {
	if (!data) return refuse_collective(comm, NO_RESULT);
	return STORING(data, WAIT(goAllocShared(TURN(comm), bytes, (uintptr_t *)data)));
}

huddle_status huddle_free(void *data) { return GO(goFree(ID(data))); }

huddle_status huddle_get_stats(huddle_comm comm, huddle_stats *stats) {
	if (!stats) return INVALID(NO_RESULT);
	if (stats->struct_size != sizeof *stats) return INVALID(OTHER_SIZE(huddle_stats));
	return GO(goStats(ID(comm), stats));
}

huddle_status huddle_waited_for(huddle_comm comm, double *seconds, size_t count) {
	if (!seconds && count) return INVALID(NO_RESULT);
	return GO(goWaitedFor(ID(comm), DATA(seconds, count), count));
}
