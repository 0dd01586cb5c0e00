/* A signal handler that needs far more stack than a goroutine has. */
#pragma once

#include <signal.h>
#include <stddef.h>

static volatile sig_atomic_t handled;

static void greedy_handler(int number) {
#ifdef __aarch64__
	volatile char stack[16 << 10];
#else
	volatile char stack[96 << 10];
#endif
	for (size_t i = 0; i < sizeof stack; i += 8) stack[i] = (char)number;
	handled++;
}
