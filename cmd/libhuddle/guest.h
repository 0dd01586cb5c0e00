/* What a thread of the host does before and after it runs Go code. guest.c says why. */
#pragma once

#include <stdint.h>

#pragma GCC visibility push(hidden)

/* The library's few thread-local variables sit beside Go's own, where reading one costs nothing. */
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

extern int forked; /* this process is a fork of one in which Go's runtime had started */
extern THREAD_LOCAL int thread_is_ready;

void prepare_thread(void);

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
	return host;
}

static inline void leave_go(float_state host) {
	if (get_float_state() != host) set_float_state(host);
}

#pragma GCC visibility pop
