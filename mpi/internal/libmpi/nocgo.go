//go:build !cgo

package libmpi

// The compiler's complaint about this line is the message.
var _ int = "huddle/mpi needs cgo: set CGO_ENABLED=1 and install a C compiler, pkg-config and MPI"
