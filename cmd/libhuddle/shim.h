/* What the Go side needs from the C files. Go cannot call a C function pointer, nor hold a
 * caller's argument as a pointer, since it may be a small integer. */
#pragma once

#include "huddle.h"

#pragma GCC visibility push(hidden)

typedef struct {
	uintptr_t function, arg;
} callback;

/* Nothing is mapped below this, and Go crashes on finding such a pointer in a stack. */
enum { lowest_address = 4096 };

/* A copy of a caller's call, with no pointer to a buffer that Go cannot hold. */
typedef struct {
	huddle_call call;
	size_t label_length;
	int background; /* see huddle_set_background */
} checked_call;

/* A call on messages. Its verb says which of the two halves it has; a probe has only from. */
typedef struct {
	enum { verb_send, verb_recv, verb_sendrecv, verb_probe } verb;
	huddle_type element;
	int tag, to, from;
	void *src, *dst;
	size_t src_count, dst_count;
} transfer;

void protect_handlers(void);
char *copy_environment(size_t *length); /* each entry ends with a zero byte; the caller frees it */

void keep_failure(const char *text, size_t length, const int *ranks, size_t count);
int interrupted(void);
callback combine_of(const huddle_call *call);
void call_combine(callback combine, void *acc, const void *next, size_t count);
void call_function(callback function, uintptr_t comm, uintptr_t lent);

#pragma GCC visibility pop
