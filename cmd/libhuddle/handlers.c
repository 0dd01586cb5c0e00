//go:build linux && cgo

/* A signal handler without SA_ONSTACK runs on the stack of the goroutine that it interrupts. On amd64
 * that is safe, since guard (status.go) leaves it room. On arm64, Go keeps a frame pointer below the
 * stack pointer, where the kernel puts a signal's frame. So there every handler gets the flag: as it is
 * installed, if the program is linked to the library, and otherwise when a call next looks. Blocking
 * signals instead would cost each call two system calls, and hold up SIGTERM during a wait. */
#define _GNU_SOURCE
#include <signal.h>

#include "guest.h"

#ifdef __aarch64__

static volatile sig_atomic_t protecting;

static int needs_flag(const struct sigaction *action) {
	return protecting && action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN && !(action->sa_flags & SA_ONSTACK);
}

static void protect(int number) {
	struct sigaction action;
	if (sigaction(number, NULL, &action) != 0 || !needs_flag(&action)) return;
	action.sa_flags |= SA_ONSTACK;
	sigaction(number, &action, NULL);
}

#ifdef __GLIBC__
/* These take the place of glibc's, which they reach by their other names. In strict ISO C, signal
 * is __sysv_signal.
 * NOLINTBEGIN(bugprone-reserved-identifier) */
int __sigaction(int number, const struct sigaction *action, struct sigaction *old);

int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
	if (!action || !needs_flag(action)) return __sigaction(number, action, old);
	struct sigaction flagged = *action;
	flagged.sa_flags |= SA_ONSTACK;
	return __sigaction(number, &flagged, old);
}

sighandler_t signal(int number, sighandler_t handler) {
	sighandler_t old = ssignal(number, handler);
	protect(number);
	return old;
}

sighandler_t __sysv_signal(int number, sighandler_t handler) {
	sighandler_t old = sysv_signal(number, handler);
	protect(number);
	return old;
}
/* NOLINTEND(bugprone-reserved-identifier) */
#endif

void protect_handlers(void) {
	protecting = 1;
	for (int number = 1; number < NSIG; number++) protect(number);
}

void follow_handlers(void) {
	static _Atomic int64_t last;
	if (look_is_due(&last)) protect_handlers();
}

#else

void protect_handlers(void) {}

#endif
