// Package numatest runs jobs on an emulated machine of 8 CPUs and two NUMA nodes. That shows
// where memory and threads go, and that the plans for large machines are right, but not speed.
//
// It needs qemu-system-x86_64, cpio, and a Linux kernel such as Debian's cloud one:
//
//	HUDDLE_TEST_KERNEL=/boot/vmlinuz go test -v ./internal/testkit/numatest
//
// The test binary is the machine's only program.
package numatest
