package layout

import (
	"sync/atomic"

	"github.com/huddle/huddle/futex"
)

// MaxRequests is how many groups one rank can be forming at a time.
const MaxRequests = 63

// Requests is where one rank asks for its places in groups that their members form alone.
type Requests struct {
	Bell futex.Bell // the rank's waits for such groups sleep on it
	// An entry is 0 while it is free. The rank stores a key there, which has KeyBit set. The
	// group's first member replaces that with the group's Handle, or with Refused.
	Entries [MaxRequests]atomic.Uint64
}

const (
	// KeyBit tells a request's key from a Handle.
	KeyBit = 1 << 63
	// Refused ends a request without a group: its rank has given up, or the block could not be made.
	Refused = 1
)
