//go:build linux && cgo

/* Keeps Go's runtime from changing the process that has loaded the library.
 *
 * Left alone, the runtime starts its threads as it is loaded, raises the limit on open files, alters
 * the host's signal handlers, and takes signals that the host has blocked. It makes each thread with
 * pthread_create, which the linker diverts to this file (see guest.go). So:
 *
 *   at load              The runtime's first thread is put off, and its changes to handlers undone.
 *   at the first call    It starts, with the four handlers that it needs. The limit is put back.
 *   on each Go thread    Signals are blocked, and the CPUs are those of the whole rank (cpus.c).
 *   on each host thread  Its first call is preceded by an empty one, after which its mask is put back.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "guest.h"
#include "shim.h"

#pragma GCC visibility push(hidden)
#include "_cgo_export.h"

int forked;
THREAD_LOCAL int thread_is_ready;

/* ---- Signals ---- */

/* By these, a bad buffer becomes an error. Go passes those of the host's own code to the handler
 * that it found at load. */
static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE};

static struct sigaction host_actions[NSIG], go_actions[NSIG];

static THREAD_LOCAL volatile sig_atomic_t mask_is_due;

/* The first time that a thread runs Go code, the runtime unblocks SIGURG, by which it preempts
 * goroutines, and with it SIGCHLD, SIGPROF and SIGRTMIN, which are the host's. A SIGURG that is already
 * pending on the thread is delivered at that moment, ahead of the others, and its handler blocks them
 * again. The caller has all signals blocked. */
static void keep_signals_blocked(void) {
	mask_is_due = 1;
	pthread_kill(pthread_self(), SIGURG);
}

static int has_handler(const struct sigaction *action) {
	return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

static void on_sigurg(int number, siginfo_t *info, void *context) {
	const struct sigaction *host = &host_actions[SIGURG];
	if (mask_is_due) {
		mask_is_due = 0;
		sigaddset(&((ucontext_t *)context)->uc_sigmask, SIGCHLD);
		sigaddset(&((ucontext_t *)context)->uc_sigmask, SIGPROF);
		sigaddset(&((ucontext_t *)context)->uc_sigmask, SIGRTMIN);
	} else if (info->si_code == SI_TKILL && info->si_pid == getpid()) {
		go_actions[SIGURG].sa_sigaction(number, info, context);
	} else if (has_handler(host) && (host->sa_flags & SA_SIGINFO)) {
		host->sa_sigaction(number, info, context);
	} else if (has_handler(host)) {
		host->sa_handler(number);
	}
}

/* Installs Go's handlers, except over one that the host has installed since the library was loaded. */
static void install_handlers(void) {
	for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
		struct sigaction now;
		sigaction(faults[i], NULL, &now);
		if (now.sa_handler == host_actions[faults[i]].sa_handler) sigaction(faults[i], &go_actions[faults[i]], NULL);
	}
	struct sigaction urgent = go_actions[SIGURG];
	urgent.sa_sigaction = on_sigurg;
	sigaction(SIGURG, &urgent, &host_actions[SIGURG]);
}

/* ---- Threads ---- */

typedef struct {
	void *(*run)(void *);
	void *arg;
} go_thread;

static int loading; /* the library's constructors are running, with Go's between the two below */
static go_thread first_thread;

__attribute__((constructor(101))) static void before_go_loads(void) {
	loading = 1;
	for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &host_actions[number]);
}

__attribute__((constructor)) static void after_go_loads(void) { loading = 0; }

static void *run_go_thread(void *arg) {
	go_thread thread = *(go_thread *)arg;
	free(arg);
	thread_is_ready = 1;
	keep_signals_blocked();
	return run_on_rank_cpus(thread.run, thread.arg);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's option --wrap sets these names. */
int __real_pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*run)(void *), void *arg)
	__attribute__((visibility("default")));

/* Takes the place of pthread_create for Go's runtime. After loading, callers have all signals blocked. */
int __wrap_pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*run)(void *), void *arg) {
	if (loading) {
		first_thread = (go_thread){run, arg};
		for (int number = 1; number < NSIG; number++) {
			sigaction(number, NULL, &go_actions[number]);
			const struct sigaction *go = &go_actions[number], *host = &host_actions[number];
			if (go->sa_handler != host->sa_handler || go->sa_flags != host->sa_flags) sigaction(number, host, NULL);
		}
		return 0;
	}
	go_thread *thread = malloc(sizeof *thread);
	if (!thread) return EAGAIN;
	*thread = (go_thread){run, arg};
	int error = __real_pthread_create(id, attributes, run_go_thread, thread);
	if (error) free(thread);
	return error;
}

static void note_fork(void) { forked = 1; }

/* If a standard stream is closed, the job's memory could get its number, and be printed into. What
 * holds the place instead can be neither read nor written, and is gone after an exec. */
static void reserve_standard_streams(void) {
	int fd = -1;
	do fd = open("/", O_PATH | O_CLOEXEC);
	while (fd >= 0 && fd <= STDERR_FILENO);
	if (fd >= 0) close(fd);
}

static void start_runtime(void) {
	pthread_atfork(NULL, NULL, note_fork);
	reserve_standard_streams();
	install_handlers();
	note_first_caller();

	struct rlimit files;
	getrlimit(RLIMIT_NOFILE, &files);
	pthread_t id;
	int error = __wrap_pthread_create(&id, NULL, first_thread.run, first_thread.arg);
	if (error) {
		(void)fprintf(stderr, "huddle: cannot start a thread: %s\n", strerror(error));
		abort(); /* as the runtime does for any later one */
	}
	pthread_detach(id);
	keep_signals_blocked();
	goPrepareThread(); /* It waits for the runtime to start. */
	thread_is_ready = 1;
	setrlimit(RLIMIT_NOFILE, &files);
}

void prepare_thread(void) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	sigset_t all, host;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &host);
	pthread_once(&once, start_runtime);
	if (!thread_is_ready) {
		keep_signals_blocked();
		goPrepareThread();
		thread_is_ready = 1;
	}
	protect_handlers();
	pthread_sigmask(SIG_SETMASK, &host, NULL);
}

/* ---- The environment ---- */

/* Keeps one join from reading the environment while another sets a variable. */
static pthread_mutex_t environment_lock = PTHREAD_MUTEX_INITIALIZER;

int __real_setenv(const char *name, const char *value, int overwrite) __attribute__((visibility("default")));

/* Takes the place of setenv for Go's os.Setenv. Bringing Go's copy up to date thus writes nothing. */
int __wrap_setenv(const char *name, const char *value, int overwrite) {
	pthread_mutex_lock(&environment_lock);
	const char *old = getenv(name);
	int result = old && strcmp(old, value) == 0 ? 0 : __real_setenv(name, value, overwrite);
	pthread_mutex_unlock(&environment_lock);
	return result;
}
/* NOLINTEND(bugprone-reserved-identifier) */

char *copy_environment(size_t *length) {
	char *text = NULL;
	FILE *stream = open_memstream(&text, length);
	if (!stream) return NULL;
	pthread_mutex_lock(&environment_lock);
	for (char **entry = environ; entry && *entry; entry++) (void)fwrite(*entry, strlen(*entry) + 1, 1, stream);
	pthread_mutex_unlock(&environment_lock);
	(void)fclose(stream);
	return text;
}

#pragma GCC visibility pop
