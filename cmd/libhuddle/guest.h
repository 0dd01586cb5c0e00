/* What a thread of the host does before and after it runs Go code. guest.c says why. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#include "shim.h"

#pragma GCC visibility push(hidden)

/* The library's few thread-local variables sit beside Go's own, where reading one costs nothing. */
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

extern int forked; /* this process is a fork of one in which Go's runtime had started */
extern THREAD_LOCAL int thread_is_ready;

void prepare_thread(void);

void note_first_caller(void);
void follow_cpus(void);
void *run_on_rank_cpus(void *(*run)(void *), void *arg); /* is the life of one of Go's threads */

/* Reports whether it is time for another look at something that the host may have changed. The looks
 * take system calls, so there is one in each period of 10 ms. *last is the period of the latest. */
static inline int look_is_due(_Atomic int64_t *last) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	int64_t period = (int64_t)now.tv_sec * 100 + now.tv_nsec / 10000000;
	return *last != period && atomic_exchange(last, period) != period;
}

#ifdef __aarch64__
void follow_handlers(void);
#else
static inline void follow_handlers(void) {}
#endif

/* The floating-point settings and exception flags of a thread. Go needs the default settings: with
 * a trap enabled, comparing a NaN would crash it. */
#if defined(__x86_64__)
typedef uint32_t float_state;
enum { float_flags = 0x3f, float_default = 0x1f80 };

static inline float_state get_float_state(void) { return __builtin_ia32_stmxcsr(); }
static inline void set_float_state(float_state state) { __builtin_ia32_ldmxcsr(state); }
#elif defined(__aarch64__)
typedef uint64_t float_state; /* FPCR in the high half, and FPSR in the low */
static const float_state float_flags = UINT32_MAX, float_default = 0;

static inline float_state get_float_state(void) {
	uint64_t control = 0, status = 0;
	__asm__ volatile("mrs %0, fpcr; mrs %1, fpsr" : "=r"(control), "=r"(status));
	return control << 32 | status;
}

static inline void set_float_state(float_state state) {
	__asm__ volatile("msr fpcr, %0; msr fpsr, %1" : : "r"(state >> 32), "r"(state & float_flags));
}
#else /* No process can join a job here. */
typedef int float_state;
enum { float_flags, float_default = 0 };

static inline float_state get_float_state(void) { return 0; }
static inline void set_float_state(float_state state) { (void)state; }
#endif

/* Readies this thread to call Go, and returns what leave_go must put back. */
static inline float_state enter_go(void) {
	float_state host = get_float_state();
	if ((host & ~float_flags) != float_default) set_float_state(float_default);
	if (!thread_is_ready) prepare_thread();
	follow_handlers();
	return host;
}

static inline void leave_go(float_state host) {
	if (get_float_state() != host) set_float_state(host);
}

#pragma GCC visibility pop
