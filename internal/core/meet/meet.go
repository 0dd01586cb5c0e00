// Package meet brings the ranks of a job together and hands each its files.
//
// Every rank tries to take the job's address. The one that gets it serves, and
// the others connect and say hello. The server admits each with a roster of
// who is still absent, and sends a new one when that changes. The meeting ends
// with one last message to every rank: its files, or a failure.
//
// Two rules make a name reusable at once. The server gives up the address
// before it sends any last message, so a rank that has left cannot come back
// to the same meeting. And a connection that ends before admission means
// nothing: the client starts again, and may become the next server.
//
// Before the first files go out, every client gets a roster with nobody absent.
// One that loses the server after that must not start again, since the ranks
// that did get their files will never come.
//
// Errors have no package prefix, since callers put their own in front.
package meet

import (
	"os"
	"time"

	"github.com/huddle/huddle/internal/machine/stopwatch"
)

// Limits on a meeting.
const (
	MaxInfo  = 1024 // bytes of Config.Info
	MaxFiles = 16   // files for one rank
)

// Config describes one rank of a meeting.
type Config struct {
	Name       string // ranks of one user with the same Name and Dir meet
	Dir        string // where the socket file goes; "" for an abstract socket
	Rank, Size int    // in range
	Version    uint32 // of whatever the files hold; all ranks must agree
	Info       []byte // passed to create

	// Timeout, if positive, ends the wait once no rank has arrived for this long.
	// Time for which this process is stopped does not count.
	Timeout time.Duration
	// Rejoin starts again when a rank dies, unless others may have left with
	// their files. It is for jobs whose launcher will Report that rank with Rejoin too.
	Rejoin bool

	begun time.Time          // when Meet was called
	idle  *stopwatch.Context // applies Timeout; nil without one
}

// A createFunc is called once, by the rank that serves, with every rank's Info. It returns
// up to MaxFiles close-on-exec files for each rank, and one may appear for several. They
// belong to Meet, even if they come with an error.
type createFunc = func(infos [][]byte) ([][]*os.File, error)
