/* What the models share. N, the number of ranks, is 2 or 3. */

#ifndef N
#define N 3
#endif

#define EVERY(P) (P(0) && P(1) && P(N - 1))
#define SOME(P)  (P(0) || P(1) || P(N - 1))

/* Runs a statement for each rank r, and leaves r at 0 so that it adds no states. */
#define EACH(statement) do :: r < N -> statement; r++ :: else -> break od; r = 0
