/* Checks the library from C, on three ranks. Its argument names the check. */
#define _DEFAULT_SOURCE
#include <math.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "expect.h"

static huddle_comm comm;
static int rank;

#define INTS(k, ...) huddle_do(comm, CALL(.kind = k, .type = HUDDLE_INT32, __VA_ARGS__))
#define HAS(array, ...) EXPECT(!memcmp(array, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__})))

static void blames(int culprit) {
	int ranks[3];
	EXPECT(huddle_error_ranks(ranks, 3) == 1 && ranks[0] == culprit);
}

static void digits(void *acc, const void *next, size_t count, void *base) {
	for (size_t i = 0; i < count; i++) ((int32_t *)acc)[i] = ((int32_t *)acc)[i] * (intptr_t)base + ((const int32_t *)next)[i];
}

static void collectives(void) {
	int32_t mine[3] = {rank + 1, 10 * (rank + 1), 100 * (rank + 1)}, got[9] = {rank};
	OK(huddle_barrier(comm));
	OK(huddle_broadcast(comm, got, 1, HUDDLE_INT32, 2));
	HAS(got, 2);
	OK(huddle_allreduce(comm, got, mine, 3, HUDDLE_INT32, HUDDLE_SUM));
	HAS(got, 6, 60, 600);
	OK(huddle_reduce_scatter(comm, got, mine, 1, HUDDLE_INT32, HUDDLE_MAX));
	HAS(got, 3 * mine[rank] / (rank + 1));
	OK(huddle_allgather(comm, got, mine, 2, HUDDLE_INT32));
	HAS(got, 1, 10, 2, 20, 3, 30);
	OK(INTS(HUDDLE_SCAN, .op = HUDDLE_PRODUCT, .dst = got, .dst_count = 1, .src = mine, .src_count = 1));
	HAS(got, rank == 2 ? 6 : rank + 1);
	OK(INTS(HUDDLE_ALLTOALL, .dst = got, .dst_count = 3, .src = mine, .src_count = 3));
	int32_t unit = mine[rank] / (rank + 1);
	HAS(got, unit, 2 * unit, 3 * unit);

	/* The others pass null for the root's buffer, with its count, as they may to MPI. */
	int32_t *roots = rank == 1 ? got : NULL;
	OK(INTS(HUDDLE_REDUCE, .combine = digits, .combine_arg = (void *)10, .root = 1, .dst = roots, .dst_count = 1, .src = mine, .src_count = 1));
	if (roots) HAS(got, 123);
	OK(INTS(HUDDLE_GATHER, .root = 1, .dst = roots, .dst_count = 3, .src = mine, .src_count = 1));
	if (roots) HAS(got, 1, 2, 3);
	OK(INTS(HUDDLE_SCATTER, .root = 1, .dst = got + 8, .dst_count = 1, .src = roots, .src_count = 3));
	HAS(got + 8, rank + 1);

	size_t counts[3] = {0, 1, 2}, gets[3] = {rank, rank, rank};
	OK(INTS(HUDDLE_ALLGATHER, .dst = got, .dst_count = 3, .dst_counts = counts, .src = mine, .src_count = rank));
	HAS(got, 2, 3, 30);
	OK(INTS(HUDDLE_GATHER, .root = 1, .dst = roots, .dst_count = 3, .dst_counts = counts, .src = mine + 1, .src_count = rank));
	if (roots) HAS(got, 20, 30, 300);
	OK(INTS(HUDDLE_SCATTER, .dst = got, .dst_count = rank, .src = mine, .src_count = 3, .src_counts = counts));
	if (rank == 2) HAS(got, 10, 100);
	OK(INTS(HUDDLE_REDUCE_SCATTER, .op = HUDDLE_SUM, .dst = got, .dst_count = rank, .src = mine, .src_count = 3, .src_counts = counts));
	if (rank == 2) HAS(got, 60, 600);
	OK(INTS(HUDDLE_ALLTOALL, .dst = got, .dst_count = 3 * rank, .dst_counts = gets, .src = mine, .src_count = 3, .src_counts = counts));
	if (rank == 2) HAS(got, 10, 100, 20, 200, 30, 300);

	huddle_piece srcs[] = {{mine + 2, 1}, {(void *)4, 0}, {mine, 1}}, dsts[] = {{got, 3}, {NULL, 0}, {got + 3, 3}};
	huddle_call *listed = CALL(.kind = HUDDLE_ALLGATHER, .type = HUDDLE_INT32, .dst_pieces = dsts, .dst_piece_count = 3,
	                           .src_pieces = srcs, .src_piece_count = 3);
	OK(huddle_do(comm, listed));
	HAS(got, 100, 1, 200, 2, 300, 3);
	listed->each = 1;
	OK(huddle_do(comm, listed));
	HAS(got, 100, 200, 300, 1, 2, 3);

	float one = 1;
	double scaled;
	OK(huddle_do(comm, CALL(.kind = HUDDLE_ALLREDUCE, .type = HUDDLE_FLOAT32, .op = HUDDLE_SUM, .scale = 0.5, .dst_type = HUDDLE_FLOAT64,
	                        .dst = &scaled, .dst_count = 1, .src = &one, .src_count = 1)));
	EXPECT(scaled == 1.5);

	huddle_comm part;
	OK(huddle_split(comm, rank == 1 ? -1 : 0, -rank, &part));
	EXPECT(rank == 1 ? !part : huddle_size(part) == 2 && huddle_rank(part) == !rank && huddle_origin(part, 0) == 2);
	OK(huddle_close(part));
}

static void messages(void) {
	int32_t got[2], mine = rank;
	int left = (rank + 2) % 3, right = (rank + 1) % 3, index;
	huddle_message m;
	huddle_work works[3] = {0};
	EXPECT(huddle_try_probe(comm, HUDDLE_INT32, HUDDLE_ANY_SOURCE, HUDDLE_ANY_TAG, &m) == HUDDLE_PENDING);
	OK(huddle_start_recv(comm, got, 2, HUDDLE_INT32, HUDDLE_ANY_SOURCE, 7, &works[2]));
	OK(huddle_start_recv(comm, got + 1, 1, HUDDLE_INT32, left, 8, &works[0]));
	EXPECT(huddle_wait(works[2], 0, &m) == HUDDLE_PENDING && huddle_wait(works[2], 0.001, &m) == HUDDLE_PENDING);
	OK(huddle_barrier(comm));
	OK(huddle_send(comm, &mine, 1, HUDDLE_INT32, right, 7));
	OK(huddle_wait_any(works, 3, &index));
	OK(huddle_wait(works[2], INFINITY, &m));
	EXPECT(index == 2 && got[0] == left && m.source == left && m.tag == 7 && m.count == 1);
	OK(huddle_barrier(comm));

	OK(huddle_start_send(comm, &mine, 1, HUDDLE_INT32, right, 9, &works[1]));
	OK(huddle_probe(comm, HUDDLE_INT32, left, 9, &m));
	OK(huddle_try_probe(comm, HUDDLE_INT32, left, 9, NULL));
	FAILS(huddle_recv(comm, got, 1, HUDDLE_FLOAT32, left, 9, NULL), HUDDLE_MISMATCH, "float32");
	OK(huddle_recv(comm, got, 1, HUDDLE_INT32, left, HUDDLE_ANY_TAG, &m));
	EXPECT(m.tag == 9);
	OK(huddle_wait(works[1], -1, NULL));
	OK(huddle_release(works[1]));
	FAILS(huddle_wait(works[1], -1, NULL), HUDDLE_INVALID, "released");
	OK(huddle_send(comm, &mine, 1, HUDDLE_INT32, right, 8));
	OK(huddle_wait(works[0], -1, NULL));
}

static void square_the_sum(huddle_comm lent, void *x) {
	OK(huddle_allreduce(lent, x, x, 1, HUDDLE_INT32, HUDDLE_SUM));
	*(int32_t *)x *= *(int32_t *)x;
	OK(huddle_allreduce(comm, x, x, 1, HUDDLE_INT32, HUDDLE_MIN)); /* Here it stands for lent. */
}

static void background(void) {
	int32_t x = 1;
	huddle_work first, second;
	OK(huddle_start_function(comm, square_the_sum, &x, &first));
	huddle_piece piece = {&x, 1};
	OK(huddle_start(comm, CALL(.kind = HUDDLE_ALLREDUCE, .type = HUDDLE_INT32, .op = HUDDLE_SUM, .dst_pieces = &piece, .dst_piece_count = 1,
	                           .src_pieces = &piece, .src_piece_count = 1), &second));
	piece.data = NULL;
	OK(huddle_allreduce(comm, &x, &x, 1, HUDDLE_INT32, HUDDLE_SUM));
	EXPECT(x == 81);
	OK(huddle_wait(first, 0, NULL));
	OK(huddle_wait(second, 0, NULL));

	/* A small work goes ahead although its caller stays out of the library. */
	volatile int32_t *flag;
	OK(huddle_alloc_shared(comm, 4, (void **)&flag));
	OK(huddle_start(comm, CALL(.kind = HUDDLE_BARRIER), &first));
	while (rank == 0 && !*flag) usleep(100);
	OK(huddle_wait(first, -1, NULL));
	*flag = 1;
}

static void memory(void) {
	enum { n = 1 << 20 };
	void *own, *shared;
	OK(huddle_alloc(comm, 4 * n, &own));
	OK(huddle_alloc_shared(comm, 12, &shared));
	((int32_t *)shared)[rank] = ((int32_t *)own)[n - 1] = rank + 1;
	OK(huddle_allreduce(comm, own, own, n, HUDDLE_INT32, HUDDLE_SUM));
	HAS((int32_t *)own + n - 1, 6);
	HAS(shared, 1, 2, 3);

	huddle_stats stats = {.struct_size = sizeof stats}, shorter = {.struct_size = offsetof(huddle_stats, bytes)};
	OK(huddle_get_stats(comm, &stats));
	FAILS(huddle_get_stats(comm, &shorter), HUDDLE_INVALID, "struct_size");
	EXPECT(stats.path == HUDDLE_DIRECT && stats.bytes >= 4 * n && stats.calls > 0 && shorter.calls == 0);

	OK(huddle_close(comm));
	OK(huddle_free(own));
	OK(huddle_free(shared));
	FAILS(huddle_free(own), HUDDLE_INVALID, "freed already");
	FAILS(huddle_barrier(comm), HUDDLE_CLOSED, "closed");
}

static void bad_input(void) {
	int32_t x[4] = {0};
	struct {
		const huddle_call *call;
		const char *text;
	} bad[] = {
		{NULL, "null"},
		{&(huddle_call){.struct_size = sizeof(huddle_call) + 8, .kind = HUDDLE_BARRIER}, "this library's huddle.h"},
		{&(huddle_call){.struct_size = offsetof(huddle_call, op), .kind = HUDDLE_BARRIER}, "this library's huddle.h"},
		{&(huddle_call){.kind = HUDDLE_BARRIER}, "struct_size"},
		{CALL(.kind = 99), "99 is not a huddle_kind"},
		{CALL(.kind = HUDDLE_BROADCAST, .type = -1), "not a huddle_type"},
		{CALL(.kind = HUDDLE_ALLREDUCE, .type = HUDDLE_INT32, .op = 257), "not an operator"},
		{CALL(.kind = HUDDLE_BROADCAST, .type = HUDDLE_INT32, .dst_count = 1), "is null"},
		{CALL(.kind = HUDDLE_BROADCAST, .type = HUDDLE_INT32, .dst = x, .dst_count = -1), "no buffer has"},
		{CALL(.kind = HUDDLE_BROADCAST, .type = HUDDLE_INT32, .dst = MAP_FAILED, .dst_count = 1), "no buffer has"},
		{CALL(.kind = HUDDLE_ALLREDUCE, .type = HUDDLE_FLOAT32, .op = HUDDLE_SUM, .scale = 0.5), "needs a type for dst"},
		{CALL(.kind = HUDDLE_ALLREDUCE, .type = HUDDLE_FLOAT32, .op = HUDDLE_SUM, .dst_type = HUDDLE_FLOAT16, .combine = digits), "can be scaled"},
		{CALL(.kind = HUDDLE_ALLGATHER, .type = HUDDLE_INT32, .src_counts = (size_t[3]){0}), "these counts"},
		{CALL(.kind = HUDDLE_SCAN, .type = HUDDLE_INT32, .combine = digits), "scan"},
		{CALL(.kind = HUDDLE_BROADCAST, .type = HUDDLE_INT32, .dst = x, .dst_count = 4, .each = 1), "lists of pieces"},
		{CALL(.kind = HUDDLE_BROADCAST, .type = HUDDLE_INT32, .dst_piece_count = 2), "2 pieces is null"},
		{CALL(.kind = HUDDLE_BROADCAST, .type = HUDDLE_INT32, .dst = (void *)8, .dst_count = 1), "is null"},
		{CALL(.kind = HUDDLE_BROADCAST, .type = HUDDLE_INT32, .dst_pieces = &(huddle_piece){(void *)8, 1}, .dst_piece_count = 1), "is null"},
		{CALL(.kind = HUDDLE_BARRIER, .invalid = "out of cheese"), "out of cheese"},
	};
	for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
		FAILS(rank == 1 ? huddle_do(comm, bad[i].call) : huddle_barrier(comm), rank == 1 ? HUDDLE_INVALID : HUDDLE_MISMATCH, bad[i].text);
		blames(1);
	}
	FAILS(huddle_do(comm, CALL(.kind = HUDDLE_BARRIER, .label = rank ? "b" : "a")), HUDDLE_MISMATCH, "disagree");
	FAILS(INTS(HUDDLE_ALLREDUCE, .op = HUDDLE_SUM, .combine = rank ? digits : NULL), HUDDLE_MISMATCH, "with a function");
	FAILS(rank == 1 ? huddle_start(comm, CALL(.kind = HUDDLE_BARRIER), NULL) : huddle_barrier(comm), rank == 1 ? HUDDLE_INVALID : HUDDLE_MISMATCH, "null");
	FAILS(rank == 1 ? huddle_start_function(comm, NULL, NULL, &(huddle_work){0}) : huddle_barrier(comm), rank == 1 ? HUDDLE_INVALID : HUDDLE_MISMATCH, "null");
	FAILS(rank == 1 ? huddle_split(comm, 0, 0, NULL) : huddle_barrier(comm), rank == 1 ? HUDDLE_INVALID : HUDDLE_MISMATCH, "null");
	FAILS(rank == 1 ? huddle_alloc_shared(comm, 8, NULL) : huddle_barrier(comm), rank == 1 ? HUDDLE_INVALID : HUDDLE_MISMATCH, "null");
	FAILS(huddle_join(NULL, NULL), HUDDLE_INVALID, "null");
	FAILS(huddle_shrink(comm, NULL), HUDDLE_INVALID, "null");
	FAILS(huddle_group(comm, &rank, 1, "", 0, NULL), HUDDLE_INVALID, "null");
	FAILS(huddle_alloc(comm, 8, NULL), HUDDLE_INVALID, "null");
	FAILS(huddle_start_send(comm, x, 1, HUDDLE_INT32, 0, 0, NULL), HUDDLE_INVALID, "null");
	FAILS(huddle_start_recv(comm, x, 1, HUDDLE_INT32, 0, 0, NULL), HUDDLE_INVALID, "null");
	FAILS(huddle_wait_any(NULL, 1, &(int){0}), HUDDLE_INVALID, "null");
	FAILS(huddle_wait_any(&(huddle_work){0}, 1, NULL), HUDDLE_INVALID, "null");
	FAILS(huddle_get_stats(comm, NULL), HUDDLE_INVALID, "null");
	FAILS(huddle_waited_for(comm, NULL, 1), HUDDLE_INVALID, "null");
	FAILS(huddle_try_probe(comm, 0, 0, 0, NULL), HUDDLE_INVALID, "not a huddle_type");
	FAILS(huddle_send(comm, MAP_FAILED, 1, HUDDLE_INT32, 0, 0), HUDDLE_INVALID, "no buffer has");
	FAILS(huddle_barrier(NULL), HUDDLE_INVALID, "null");
	FAILS(huddle_join(&(huddle_config){0}, &(huddle_comm){0}), HUDDLE_INVALID, "struct_size");
	FAILS(huddle_send(comm, x, 1, HUDDLE_INT32, 3, 0), HUDDLE_INVALID, "not a rank");
	EXPECT(huddle_rank(NULL) == -1 && huddle_origin(comm, 3) == -1);

	if (!fork()) {
		FAILS(huddle_close(comm), HUDDLE_FORKED, "forked");
		_exit(0);
	}
	int status;
	EXPECT(wait(&status) > 0 && status == 0);
	OK(huddle_barrier(comm));

	void *read_only = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (rank == 1) {
		FAILS(huddle_broadcast(comm, read_only, 4, HUDDLE_INT32, 0), HUDDLE_FAILED, "read-only");
	} else {
		huddle_broadcast(comm, x, 4, HUDDLE_INT32, 0);
		FAILS(huddle_barrier(comm), HUDDLE_ABORTED, "rank 1");
	}
}

/* With HUDDLE_RECIPE=threads=2, the last page is usually a helper's. Each round has a group of its own. */
static void helper_faults(void) {
	enum { bytes = 1 << 20 };
	char *src = calloc(1, bytes), *dst = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	EXPECT(mprotect(dst + bytes - 4096, 4096, PROT_READ) == 0);
	for (int round = 0; round < 20; round++) {
		huddle_comm alone;
		OK(huddle_split(comm, rank, 0, &alone));
		huddle_set_background(round % 4 == 3);
		FAILS(huddle_allreduce(alone, dst, src, bytes, HUDDLE_UINT8, HUDDLE_SUM), HUDDLE_FAILED, "read-only");
		OK(huddle_close(alone));
	}
	free(src);
}

static int on_second_poll(void *polls) {
	FAILS(huddle_barrier(comm), HUDDLE_INVALID, "interrupts another call");
	FAILS(huddle_probe(comm, HUDDLE_INT32, 1, 0, NULL), HUDDLE_INVALID, "interrupts another call");
	return ++*(int *)polls == 2;
}

static void giving_up(void) {
	for (int way = 0; way < 3; way++) {
		int polls = 0;
		huddle_comm doomed;
		OK(huddle_split(comm, 0, 0, &doomed));
		OK(huddle_barrier(comm));
		if (rank == 0 && way == 0) FAILS(huddle_do(doomed, CALL(.kind = HUDDLE_BARRIER, .timeout = 0.01)), HUDDLE_TIMED_OUT, "ranks 1 and 2");
		if (rank == 0 && way == 1) {
			huddle_set_interrupt(on_second_poll, &polls);
			FAILS(huddle_barrier(doomed), HUDDLE_INTERRUPTED, "ranks 1 and 2");
			huddle_set_interrupt(NULL, NULL);
		}
		if (rank == 0 && way == 2) OK(huddle_abort(doomed, "enough"));
		OK(huddle_barrier(comm));
		if (rank != 0) FAILS(huddle_barrier(doomed), HUDDLE_ABORTED, way == 2 ? "enough" : "rank 0");
		OK(huddle_barrier(comm));
		OK(huddle_close(doomed));
	}
	/* Rank 0 slept through those calls, and the others waited for it. */
	double waited[2] = {0, -1};
	huddle_stats stats = {.struct_size = sizeof stats};
	OK(huddle_waited_for(comm, waited, 1));
	OK(huddle_get_stats(comm, &stats));
	EXPECT(waited[1] == -1 && (rank ? stats.waited > 0 && waited[0] > 0 : waited[0] == 0));
}

static void death(void) {
	if (rank == 1) raise(SIGKILL);
	FAILS(huddle_barrier(comm), HUDDLE_PEER_LOST, "rank 1");
	blames(1);
	huddle_comm survivors;
	int32_t sum = rank;
	OK(huddle_shrink(comm, &survivors));
	OK(huddle_allreduce(survivors, &sum, &sum, 1, HUDDLE_INT32, HUDDLE_SUM));
	EXPECT(huddle_size(survivors) == 2 && sum == 2);
}

static void sums_to(huddle_comm group, int want) {
	int32_t sum = rank;
	OK(huddle_allreduce(group, &sum, &sum, 1, HUDDLE_INT32, HUDDLE_SUM));
	EXPECT(sum == want);
}

static void groups(void) {
	huddle_comm pair, all;
	FAILS(huddle_group(comm, (int[]){rank, 3}, 2, "", 0, &pair), HUDDLE_INVALID, "origin 3");
	FAILS(huddle_group(comm, (int[]){rank, rank}, 2, "", 0, &pair), HUDDLE_INVALID, "twice");
	FAILS(huddle_group(comm, (int[]){!rank}, 1, "", 0, &pair), HUDDLE_INVALID, "not listed");
	FAILS(huddle_group(comm, NULL, 0, "", 0, &pair), HUDDLE_INVALID, "origins");
	for (int i = 0; i < 20 && rank != 1; i++) {
		OK(huddle_group(comm, (int[]){2, 0}, 2, NULL, 0, &pair));
		EXPECT(huddle_rank(pair) == !rank && huddle_origin(pair, 0) == 2);
		sums_to(pair, 2);
		OK(huddle_close(pair));
	}
	OK(huddle_group(comm, (int[]){1, 2, 0}, 3, "all", -1, &all));
	OK(huddle_close(comm));
	sums_to(all, 3);
}

static void group_death(void) {
	huddle_comm group;
	int lost[3] = {-1, -1, -1};
	EXPECT(huddle_lost(comm, lost, 3) == 0);
	OK(huddle_barrier(comm));
	if (rank == 1) raise(SIGKILL);
	FAILS(huddle_group(comm, (int[]){2, 0, 1}, 3, "doomed", 0, &group), HUDDLE_PEER_LOST, "rank 1 of the job");
	blames(2);
	FAILS(huddle_barrier(comm), HUDDLE_PEER_LOST, "rank 1");
	EXPECT(huddle_lost(comm, NULL, 0) == 1 && huddle_lost(comm, lost, 3) == 1 && lost[0] == 1 && lost[1] == -1);
	OK(huddle_group(comm, (int[]){0, 2}, 2, "survivors", 0, &group));
	sums_to(group, 2);
}

static void timeouts(void) {
	huddle_comm part;
	int32_t x;
	OK(huddle_split(comm, 0, 0, &part));
	if (rank == 0) {
		huddle_comm never;
		FAILS(huddle_group(comm, (int[]){2, 0}, 2, "", 0.01, &never), HUDDLE_TIMED_OUT, "rank 2 of the job");
		OK(huddle_set_timeouts(part, -1, 0.01));
		FAILS(huddle_recv(part, &x, 1, HUDDLE_INT32, 1, 0, NULL), HUDDLE_TIMED_OUT, "rank 1");
		OK(huddle_set_timeouts(part, 0.01, -1));
		FAILS(huddle_barrier(part), HUDDLE_TIMED_OUT, "ranks 1 and 2");
	}
	OK(huddle_barrier(comm));
}

static int at_once(void *unused) { return 1; }

static void interrupts(void) {
	huddle_comm parts[3], never;
	for (int i = 0; i < 3; i++) OK(huddle_split(comm, 0, 0, &parts[i]));
	int32_t x = 0;
	if (rank == 0) {
		char name[32];
		void *window;
		huddle_work work;
		int index;
		snprintf(name, sizeof name, "interrupts-%d", getpid());
		huddle_set_interrupt(at_once, NULL);
		EXPECT(huddle_join(&(huddle_config){.struct_size = sizeof(huddle_config), .name = name, .size = 2}, &never) == HUDDLE_INTERRUPTED);
		EXPECT(huddle_group(comm, (int[]){0, 1}, 2, "", 0, &never) == HUDDLE_INTERRUPTED);
		EXPECT(huddle_split(parts[0], 0, 0, &never) == HUDDLE_INTERRUPTED);
		EXPECT(huddle_shrink(parts[1], &never) == HUDDLE_INTERRUPTED);
		EXPECT(huddle_alloc_shared(parts[2], 8, &window) == HUDDLE_INTERRUPTED);
		OK(huddle_start_recv(comm, &x, 1, HUDDLE_INT32, 1, 0, &work));
		EXPECT(huddle_wait_any(&work, 1, &index) == HUDDLE_PENDING && index == -1);
		huddle_set_interrupt(NULL, NULL);
		OK(huddle_barrier(comm));
		EXPECT(huddle_wait_any(&work, 1, &index) == HUDDLE_OK && index == 0);
	} else {
		OK(huddle_barrier(comm));
		if (rank == 1) OK(huddle_send(comm, &x, 1, HUDDLE_INT32, 0, 0));
	}
}

/* Is rank 1 of two, beside a rank written in Go. */
static void with_go(const char *name) {
	OK(huddle_join(&(huddle_config){.struct_size = sizeof(huddle_config), .name = name, .rank = 1, .size = 2}, &comm));
	double x = 2;
	OK(huddle_allreduce(comm, &x, &x, 1, HUDDLE_FLOAT64, HUDDLE_MEAN));
	EXPECT(x == 1.5);
}

int main(int argc, char **argv) {
	if (argc == 3) return with_go(argv[2]), 0;
	OK(huddle_join(NULL, &comm));
	EXPECT(huddle_size(comm) == 3);
	rank = huddle_rank(comm);
#define CHECK(name) if (!strcmp(argv[1], #name)) name(), puts("passed")
	CHECK(collectives);
	CHECK(messages);
	CHECK(background);
	CHECK(memory);
	CHECK(bad_input);
	CHECK(helper_faults);
	CHECK(giving_up);
	CHECK(death);
	CHECK(groups);
	CHECK(group_death);
	CHECK(timeouts);
	CHECK(interrupts);
	OK(huddle_close(comm));
}
