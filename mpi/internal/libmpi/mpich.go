//go:build mpich

package libmpi

// This needs a file of its own: the build cache ignores a tag on a #cgo line.

// #cgo pkg-config: mpich
import "C"

import "time"

// MPICH 4.0 on UCX's TCP transport hangs if one rank finalizes while another is still
// polling: the first gets its answers and stops listening, and the second never gets
// its own. So after their last barrier, all ranks keep out of MPI for a while.
const quietBeforeFinalize = 250 * time.Millisecond
