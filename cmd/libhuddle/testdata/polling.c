/* One thread repeats the question that the argument names, while Go's collector runs. The host's
 * signal handler, which lacks SA_ONSTACK, must still find room on that thread's stack. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>

#include "huddle.h"

#include "expect.h"
#include "greedy.h"

static huddle_comm comm;
static int stop;

static void *ask(void *question) {
	int lost = strcmp(question, "lost") == 0;
	while (!__atomic_load_n(&stop, __ATOMIC_RELAXED)) EXPECT(lost ? huddle_lost(comm, NULL, 0) == 0 : huddle_rank(NULL) == -1);
	return NULL;
}

int main(int argc, char **argv) {
	static char label[200000];
	pthread_t thread;
	EXPECT(argc == 2 && signal(SIGALRM, greedy_handler) != SIG_ERR);
	OK(huddle_join(NULL, &comm));
	EXPECT(pthread_create(&thread, NULL, ask, argv[1]) == 0);
	memset(label, 'a', sizeof label - 1);
	for (int i = 0; i < 2000; i++) {
		label[0] = (char)('a' + i % 26);
		OK(huddle_do(comm, CALL(.kind = HUDDLE_BARRIER, .label = label)));
		EXPECT(pthread_kill(thread, SIGALRM) == 0);
	}
	__atomic_store_n(&stop, 1, __ATOMIC_RELAXED);
	EXPECT(pthread_join(thread, NULL) == 0 && handled);
	puts("passed");
	return 0;
}
