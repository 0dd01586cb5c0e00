/* Times an allreduce of 8 bytes on a group of one. Its arguments are a variant and a number of
 * calls, and it prints the nanoseconds that they took. */
#define _DEFAULT_SOURCE
#include <time.h>

#include "expect.h"

static int never(void *unused) {
	(void)unused;
	return 0;
}

static int64_t now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

int main(int argc, char **argv) {
	EXPECT(argc == 3);
	huddle_comm comm;
	OK(huddle_join(NULL, &comm));
	float x[2] = {1, 2};
	huddle_piece pieces[] = {{x + 1, 1}, {x, 1}};
	huddle_call *call = CALL(.kind = HUDDLE_ALLREDUCE, .type = HUDDLE_FLOAT32, .op = HUDDLE_SUM, .dst = x, .dst_count = 2, .src = x, .src_count = 2);
	if (strcmp(argv[1], "label") == 0) call->label = "layers.11.attention.bias";
	if (strcmp(argv[1], "interrupt") == 0) huddle_set_interrupt(never, NULL);
	if (strcmp(argv[1], "pieces") == 0) {
		call->dst_pieces = call->src_pieces = pieces;
		call->dst_piece_count = call->src_piece_count = LENGTH(pieces);
	}
	int64_t start = now();
	for (long n = strtol(argv[2], NULL, 10); n > 0; n--) OK(huddle_do(comm, call));
	printf("%lld\n", (long long)(now() - start));
	return 0;
}
