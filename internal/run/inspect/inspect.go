// Package inspect finds this user's running jobs, and says what their ranks are
// doing and who is waiting for whom.
//
// It needs no help from the ranks, so it works on a job that is hung or stopped.
// It copies parts of the job's file into private memory, and never maps, writes
// or locks it. The ranks carry on meanwhile, so nothing in the copy is trusted to
// be consistent.
//
// The JSON form of the types here is what huddle inspect and huddle top print with -json.
// Fields may be added, but never renamed or removed. Every rank is a rank of the job,
// even within a sub-group.
package inspect

// A Job is the state of one job.
type Job struct {
	Name    string   `json:"name"`
	Error   string   `json:"error,omitempty"` // why it cannot be read; the rest is then empty
	Ranks   []Rank   `json:"ranks,omitempty"`
	Groups  []Group  `json:"groups,omitempty"`
	Summary []string `json:"summary,omitempty"` // what is amiss, in sentences
}

// A Rank is one process of a job.
type Rank struct {
	Rank  int   `json:"rank"`
	PID   int   `json:"pid,omitempty"` // in our PID namespace; 0 if it is not to be seen there
	State State `json:"state"`
}

// A State says what a rank is doing.
type State string

// The states. A rank has the first that applies.
const (
	Closed  State = "closed"  // it has closed all its Comms
	Dead    State = "dead"    // it has ended without doing so
	Stopped State = "stopped" // by a signal or a debugger
	Waiting State = "waiting" // for a peer, in some call
	Running State = "running"
)

// A Group is one Comm.
type Group struct {
	ID      int64    `json:"id"`               // 0 for the one that Join made
	Broken  string   `json:"broken,omitempty"` // the cause
	Members []Member `json:"members"`          // in the Comm's rank order

	shrunk bool
}

// A Member is a rank's place in a group.
type Member struct {
	Rank    int    `json:"rank"`
	Closed  bool   `json:"closed,omitempty"`
	Current []Call `json:"current,omitempty"` // at most a collective, one behind a Start, a message call and Shrink
	Recent  []Call `json:"recent,omitempty"`  // collectives that have returned, oldest first
}

// A Call is an operation on a group.
type Call struct {
	Op         string `json:"op"`
	Number     uint64 `json:"number,omitempty"` // of a collective within its group, from 1
	Text       string `json:"text"`
	WaitingFor []int  `json:"waiting_for,omitempty"`

	anyOne bool // one of WaitingFor will do
	steady bool // it made no progress between two samples
}
