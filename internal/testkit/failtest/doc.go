// Package failtest holds the tests of how package collective fails: ranks that
// die, stop, give up or run out of memory, and shared memory that is damaged. They kill
// a rank inside every collective on every path, interrupt each with Close, Abort and
// cancellation, and check every result that is reported as a success.
//
// The tests act inside calls at failpoints. Built without that tag, they build
// themselves again with it. Pass -tags failpoints to fuzz, profile, cover or emulate them.
//
// The tests of namespaces, /dev/shm, other users and cgroups need root, and those of cgroups
// also need version 1 controllers. They make the namespaces themselves: none runs Docker or
// Kubernetes.
//
// # Long runs
//
// HUDDLE_TEST_LONG=1 gives the lengths that CI runs. For more, run these here with "go test -count=1 -v -timeout 1h":
//
//	HUDDLE_TEST_FAULTS=2000     -run TestChaos        random kills and stops; HUDDLE_TEST_SEED varies them
//	HUDDLE_TEST_CALLS=10000000  -run TestSoak         growth of memory, mappings, descriptors and goroutines
//	HUDDLE_TEST_KILLS=100       -run TestKillToError  from a kill to the survivors' errors
//	                            -run '^$' -bench Waiting
//	                            -run '^$' -bench Pending  the cost of each of up to 100,000 Starts, Allocs, windows and Frees
//
// FuzzSlot, FuzzJobHeader, FuzzGroupBlock, FuzzRefs and FuzzEnvelopes damage shared memory:
//
//	go test -tags failpoints -run '^$' -fuzz FuzzSlot -fuzztime 1m -fuzzminimizetime 1x
package failtest
