//go:build linux && cgo

/* Keeps Go's threads on the rank's CPUs: those of the main thread, of the first caller while it
 * lives, and of OpenMP's places. Linux tells nobody when a mask changes, so calls look. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest.h"

typedef struct {
	cpu_set_t set[8192 / CPU_SETSIZE]; /* the most that Linux can be built for */
} cpu_mask;

typedef struct member {
	pthread_t id;
	struct member *next;
} member;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for what follows */
static member *go_threads;
static cpu_mask rank_cpus, places;
static pid_t first_caller;

/* OpenMP binds the main thread to the first of its places. Together, they are what the process had. */
static void read_openmp_places(void) {
	if (!getenv("OMP_PROC_BIND") && !getenv("OMP_PLACES") && !getenv("GOMP_CPU_AFFINITY") && !getenv("KMP_AFFINITY")) return;
	int (*count_places)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "omp_get_num_places");
	int (*count_cpus)(int) = (int (*)(int))dlsym(RTLD_DEFAULT, "omp_get_place_num_procs");
	void (*list_cpus)(int, int *) = (void (*)(int, int *))dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids");
	for (int place = 0; count_places && count_cpus && list_cpus && place < count_places(); place++) {
		int count = count_cpus(place), *cpus = calloc(count, sizeof *cpus);
		if (!cpus) continue;
		list_cpus(place, cpus);
		for (int i = 0; i < count; i++) CPU_SET_S(cpus[i], sizeof places, places.set);
		free(cpus);
	}
}

void note_first_caller(void) {
	first_caller = (pid_t)syscall(SYS_gettid);
	read_openmp_places();
}

static void add_cpus_of(cpu_mask *sum, pid_t thread) {
	cpu_mask cpus;
	/* Once a thread has ended, its number may go to another process's. */
	if (syscall(SYS_tgkill, getpid(), thread, 0) == 0 && sched_getaffinity(thread, sizeof cpus, cpus.set) == 0)
		CPU_OR_S(sizeof cpus, sum->set, sum->set, cpus.set);
}

void follow_cpus(void) {
	pthread_mutex_lock(&lock);
	cpu_mask now = places;
	pid_t main_thread = getpid();
	add_cpus_of(&now, main_thread);
	if (first_caller != main_thread) add_cpus_of(&now, first_caller);
	if (!CPU_EQUAL_S(sizeof now, now.set, rank_cpus.set)) {
		rank_cpus = now;
		for (const member *m = go_threads; m; m = m->next) pthread_setaffinity_np(m->id, sizeof now, now.set);
	}
	pthread_mutex_unlock(&lock);
}

void *run_on_rank_cpus(void *(*run)(void *), void *arg) {
	follow_cpus();
	pthread_mutex_lock(&lock);
	member self = {pthread_self(), go_threads};
	go_threads = &self;
	sched_setaffinity(0, sizeof rank_cpus, rank_cpus.set); /* If that fails, it has its creator's. */
	pthread_mutex_unlock(&lock);

	void *result = run(arg);

	pthread_mutex_lock(&lock);
	member **link = &go_threads;
	while (*link != &self) link = &(*link)->next;
	*link = self.next;
	pthread_mutex_unlock(&lock);
	return result;
}
