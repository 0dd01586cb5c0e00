/* Checks that the library leaves its host as it was. The argument names the check, which runs in a
 * new process, with no launcher. With LIBRARY defined, that file is loaded with dlopen, as Python
 * does it, after each check has set the process up. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "huddle.h"

#ifdef LIBRARY
#define LOADED(name) ((__typeof__(&(name)))dlsym(dlopen(LIBRARY, RTLD_NOW), #name))
#define huddle_error_text LOADED(huddle_error_text)
#define huddle_join LOADED(huddle_join)
#define huddle_size LOADED(huddle_size)
#define huddle_do LOADED(huddle_do)
#define huddle_start LOADED(huddle_start)
#define huddle_start_function LOADED(huddle_start_function)
#define huddle_wait LOADED(huddle_wait)
#define huddle_release LOADED(huddle_release)
#define huddle_get_stats LOADED(huddle_get_stats)
#endif

#include "expect.h"
#include "greedy.h"

static huddle_comm comm;
static int rank;

/* Forks a second rank, and joins it by variables that are set only now. */
static void join_pair(void) {
	char name[32];
	(void)snprintf(name, sizeof name, "guest-%d", getpid());
	rank = fork() == 0;
	setenv("HUDDLE_NAME", name, 1);
	setenv("HUDDLE_RANK", rank ? "1" : "0", 1);
	setenv("HUDDLE_SIZE", "2", 1);
	OK(huddle_join(NULL, &comm));
	EXPECT(huddle_size(comm) == 2);
}

enum { large = 1 << 17 }; /* floats that a background call moves on a thread of the library's */

static huddle_call *reduction(huddle_op op, float *x, size_t count) {
	static huddle_call call;
	call = *CALL(.kind = HUDDLE_ALLREDUCE, .type = HUDDLE_FLOAT32, .op = op, .dst = x, .dst_count = count, .src = x, .src_count = count);
	return &call;
}

static void in_background(const huddle_call *call) {
	huddle_work work;
	OK(huddle_start(comm, call, &work));
	OK(huddle_wait(work, 60, NULL));
	OK(huddle_release(work));
}

/* Makes calls of both kinds, and enough garbage that Go's collector runs. */
static void exercise(int rounds) {
	static float x[large];
	static char label[20000];
	memset(label, 'a', sizeof label - 1);
	for (int i = 0; i < rounds; i++) {
		x[0] = x[large - 1] = 1;
		label[0] = (char)('a' + i % 26);
		huddle_call *call = reduction(HUDDLE_SUM, x, large);
		call->label = label;
		in_background(call);
		OK(huddle_do(comm, call));
		EXPECT(x[0] == 4 && x[large - 1] == 4);
	}
}

static void environment(void) {
	setenv("HUDDLE_INLINE", "0", 1);
	join_pair();
	float x = 1;
	huddle_stats stats = {.struct_size = sizeof stats};
	OK(huddle_do(comm, reduction(HUDDLE_SUM, &x, 1)));
	OK(huddle_get_stats(comm, &stats));
	EXPECT(x == 2 && stats.path == HUDDLE_STAGED);
	EXPECT(getenv("HUDDLE_JOINED"));

	/* Each join reads it afresh, and leaves the host's own entries in place. */
	static char own[] = "HUDDLE_TIMEOUT=soon";
	putenv(own);
	huddle_comm alone;
	FAILS(huddle_join(NULL, &alone), HUDDLE_INVALID, "HUDDLE_TIMEOUT");
	EXPECT(getenv("HUDDLE_TIMEOUT") == strchr(own, '=') + 1);
	clearenv();
	OK(huddle_join(NULL, &alone));
	EXPECT(huddle_size(alone) == 1 && !getenv("HUDDLE_NAME"));
}

/* After this, a call looks at what the host has changed. */
static void await_next_look(void) { usleep(20000); }

static void ticking(void) {
#if defined(__aarch64__) && defined(LIBRARY)
	await_next_look();
#endif
	EXPECT(setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL) == 0);
	exercise(200);
	EXPECT(handled > 0);
#ifdef __aarch64__ /* Without the flag, a crash is only likely. */
	struct sigaction now;
	EXPECT(sigaction(SIGALRM, NULL, &now) == 0 && (now.sa_flags & SA_ONSTACK));
#endif
}

static void late_signal(void) {
	join_pair();
	EXPECT(signal(SIGALRM, greedy_handler) != SIG_ERR);
	ticking();
}

static void late_sigaction(void) {
	join_pair();
	EXPECT(sigaction(SIGALRM, &(struct sigaction){.sa_handler = greedy_handler}, NULL) == 0);
	ticking();
}

static void early_handlers(void) {
	const int own[] = {SIGALRM, SIGINT, SIGCHLD, SIGPROF, SIGURG};
	for (size_t i = 0; i < LENGTH(own); i++) EXPECT(signal(own[i], greedy_handler) != SIG_ERR);
	EXPECT(signal(SIGPIPE, SIG_IGN) != SIG_ERR);
	struct sigaction before[NSIG] = {0}, after;
	for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &before[number]);
	join_pair();
	for (int number = 1; number < SIGSYS; number++) {
		if (number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGURG) continue;
		sigaction(number, NULL, &after);
		EXPECT(after.sa_handler == before[number].sa_handler);
#ifndef __aarch64__
		EXPECT((after.sa_flags & SA_ONSTACK) == (before[number].sa_flags & SA_ONSTACK));
#endif
	}
}

static void note(int number) { handled = number; }

static void exit_well(int number) { _exit(number != SIGSEGV || write(STDOUT_FILENO, "passed\n", 7) < 0); }

/* The handlers of the signals that Go also needs still get the host's. */
static void shared_signals(void) {
	EXPECT(signal(SIGURG, note) != SIG_ERR && signal(SIGSEGV, exit_well) != SIG_ERR);
	OK(huddle_join(NULL, &comm));
	EXPECT(!handled);
	kill(getpid(), SIGURG);
	while (handled != SIGURG) usleep(100);
	*(volatile char *)mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
	exit(1);
}

static void blocked_signals(void) {
	const int taken[] = {SIGUSR1, SIGTERM, SIGINT, SIGCHLD, SIGPROF, SIGPIPE, SIGRTMIN};
	sigset_t set, now;
	sigemptyset(&set);
	for (size_t i = 0; i < LENGTH(taken); i++) sigaddset(&set, taken[i]);
	sigprocmask(SIG_BLOCK, &set, NULL);
	/* These stay pending while the runtime starts, and while it makes more threads. */
	for (size_t i = 0; i < LENGTH(taken); i++) kill(getpid(), taken[i]);
	OK(huddle_join(NULL, &comm));
	static float x[large];
	for (int i = 0; i < 20; i++) in_background(reduction(HUDDLE_SUM, x, large));
	sigprocmask(SIG_BLOCK, NULL, &now);
	for (int number = 1; number < NSIG; number++) EXPECT(sigismember(&now, number) == sigismember(&set, number));
	for (size_t i = 0; i < LENGTH(taken); i++) EXPECT(sigtimedwait(&set, NULL, &(struct timespec){0}) > 0);

	/* So does one that is blocked only now. */
	sigaddset(&set, SIGUSR2);
	sigprocmask(SIG_BLOCK, &set, NULL);
	kill(getpid(), SIGUSR2);
	in_background(reduction(HUDDLE_SUM, x, large));
	EXPECT(sigtimedwait(&set, NULL, &(struct timespec){0}) == SIGUSR2);
}

static void floats(void) {
	static float x[large];
	fesetround(FE_DOWNWARD);
	feenableexcept(FE_INVALID | FE_OVERFLOW | FE_INEXACT);
	int traps = fegetexcept(); /* Most arm64 CPUs have none. */
	join_pair();
	for (size_t count = 1; count <= large; count *= large) {
		x[0] = NAN;
		OK(huddle_do(comm, reduction(HUDDLE_MAX, x, count)));
		in_background(reduction(HUDDLE_MIN, x, count));
		EXPECT(isnan(x[0]));
		x[0] = rank ? 0x3p-25F : 1;
		OK(huddle_do(comm, reduction(HUDDLE_SUM, x, count)));
		EXPECT(x[0] == 0x1.000002p0F);
	}
	huddle_call *timed = CALL(.kind = HUDDLE_BARRIER, .timeout = 100.1);
	OK(huddle_do(comm, timed));
	EXPECT(fegetround() == FE_DOWNWARD && fegetexcept() == traps && fetestexcept(FE_ALL_EXCEPT) == 0);
}

/* As -ffast-math does, and PyTorch's set_flush_denormal. */
static void flushing(void) {
	fenv_t flush, now;
	fegetenv(&flush);
#ifdef __x86_64__
#define FLUSHES(env) ((env).__mxcsr & 0x8040)
	flush.__mxcsr |= 0x8040;
#else
#define FLUSHES(env) ((env).__fpcr & 1 << 24)
	flush.__fpcr |= 1 << 24;
#endif
	fesetenv(&flush);
	join_pair();
	static uint32_t subnormal[large] = {1};
	OK(huddle_do(comm, reduction(HUDDLE_SUM, (float *)subnormal, 1)));
	in_background(reduction(HUDDLE_SUM, (float *)subnormal, large));
	fegetenv(&now);
	EXPECT(subnormal[0] == 4 && FLUSHES(now) == FLUSHES(flush));
}

/* None of the library's files takes the place of a closed stream, or passes to another program. */
static void files(void) {
	int out = fcntl(STDOUT_FILENO, F_DUPFD, 100), inherited[100];
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	for (int fd = 0; fd < 100; fd++) inherited[fd] = fcntl(fd, F_GETFD) == 0;
	join_pair();
	char text[8] = "garbage";
	EXPECT(write(STDOUT_FILENO, text, sizeof text) < 0 && errno == EBADF);
	EXPECT(read(STDIN_FILENO, text, sizeof text) < 0 && errno == EBADF);
	for (int fd = 0; fd < 100; fd++) EXPECT(inherited[fd] == (fcntl(fd, F_GETFD) == 0));
	exercise(1);
	dup2(out, STDOUT_FILENO);
}

/* glibc has every thread change its own group, by a signal. */
static void identity(void) {
	join_pair();
	exercise(1);
	EXPECT(setgid(getgid()) == 0);
	exercise(1);
}

static void limits(void) {
	struct rlimit limit;
	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = 200;
	EXPECT(setrlimit(RLIMIT_NOFILE, &limit) == 0);
	join_pair();
	EXPECT(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == 200);
}

/* These stand in for OpenMP, with a place for each CPU that the process began with. */
static int places[CPU_SETSIZE], place_count;
int omp_get_num_places(void) { return place_count; }
int omp_get_place_num_procs(int place) { return place < place_count; }
void omp_get_place_proc_ids(int place, int *cpus) { *cpus = places[place]; }

static void count_cpus(huddle_comm lent, void *count) {
	(void)lent;
	cpu_set_t cpus;
	EXPECT(sched_getaffinity(0, sizeof cpus, &cpus) == 0);
	*(int *)count = CPU_COUNT(&cpus);
}

/* Binds this thread to one CPU, and returns how many the library's threads then have. */
static int cpus_in_background(void) {
	cpu_set_t cpus;
	EXPECT(sched_getaffinity(0, sizeof cpus, &cpus) == 0);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &cpus)) places[place_count++] = cpu;
	CPU_ZERO(&cpus);
	CPU_SET(places[0], &cpus);
	EXPECT(sched_setaffinity(0, sizeof cpus, &cpus) == 0);
	int own = 0, theirs = 0;
	huddle_work work;
	OK(huddle_join(NULL, &comm));
	OK(huddle_start_function(comm, count_cpus, &theirs, &work));
	OK(huddle_wait(work, 60, NULL));
	count_cpus(comm, &own);
	EXPECT(own == 1);
	return theirs;
}

static void pinned(void) { EXPECT(cpus_in_background() == 1); }

static void openmp(void) {
	setenv("OMP_PROC_BIND", "true", 1);
	int count = cpus_in_background();
	EXPECT(count == place_count);
}

/* Counts the threads whose CPUs are not exactly those. */
static int threads_off(const cpu_set_t *cpus) {
	int count = 0;
	DIR *tasks = opendir("/proc/self/task");
	EXPECT(tasks);
	for (struct dirent *task; (task = readdir(tasks));) {
		cpu_set_t theirs;
		if (task->d_name[0] != '.' && sched_getaffinity(atoi(task->d_name), sizeof theirs, &theirs) == 0)
			count += !CPU_EQUAL(cpus, &theirs);
	}
	closedir(tasks);
	return count;
}

/* The library's threads follow a later change, whether a blocking call or a background one comes next. */
static void repinned(void) {
	static float x[large];
	cpu_set_t all, one;
	EXPECT(sched_getaffinity(0, sizeof all, &all) == 0);
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	OK(huddle_join(NULL, &comm));
	for (int round = 0; round < 4; round++) {
		const cpu_set_t *cpus = round % 2 ? &all : &one;
		EXPECT(sched_setaffinity(0, sizeof *cpus, cpus) == 0);
		await_next_look();
		if (round < 2)
			OK(huddle_do(comm, reduction(HUDDLE_SUM, x, large)));
		else
			in_background(reduction(HUDDLE_SUM, x, 1));
		while (threads_off(cpus) > 0) usleep(1000); /* One that is being made has its creator's for a moment. */
	}
}

static void *call_once(void *unused) {
	sigset_t before, after;
	sigfillset(&before);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	OK(huddle_do(comm, CALL(.kind = HUDDLE_BARRIER)));
	pthread_sigmask(SIG_BLOCK, NULL, &after);
	EXPECT(sigismember(&after, SIGCHLD) && sigismember(&after, SIGURG));
	return unused;
}

/* Threads come and go, and each keeps its mask. */
static void threads(void) {
	OK(huddle_join(NULL, &comm));
	for (int i = 0; i < 100; i++) {
		pthread_t thread;
		EXPECT(pthread_create(&thread, NULL, call_once, NULL) == 0 && pthread_join(thread, NULL) == 0);
	}
}

/* Loading starts no thread, so a fork before the first call is harmless. */
static void loading(void) {
	EXPECT(*huddle_error_text() == 0);
	int entries = 0;
	DIR *tasks = opendir("/proc/self/task");
	while (tasks && readdir(tasks)) entries++;
	EXPECT(tasks && closedir(tasks) == 0 && entries == 3); /* with . and .. */
	join_pair();
	exercise(1);
}

int main(int argc, char **argv) {
	EXPECT(argc == 2);
	alarm(120);
#define CHECK(name) if (strcmp(argv[1], #name) == 0) name(), puts("passed")
	CHECK(environment);
	CHECK(late_signal);
	CHECK(late_sigaction);
	CHECK(early_handlers);
	CHECK(shared_signals);
	CHECK(blocked_signals);
	CHECK(floats);
	CHECK(flushing);
	CHECK(files);
	CHECK(identity);
	CHECK(limits);
	CHECK(pinned);
	CHECK(repinned);
	CHECK(openmp);
	CHECK(threads);
	CHECK(loading);
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
	for (int status; wait(&status) > 0;) EXPECT(status == 0);
	return 0;
}
