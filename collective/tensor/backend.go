package tensor

import "context"

// A Backend is one rank's connection to a group: what a transport must provide for
// a [Group] to run on it. Package backendtest checks the rules given here. The
// interface will never gain a method.
//
// Ranks call the collectives, Do and Split, in the same order and one at a time.
// The other methods are safe from any goroutine, beside them and beside each
// other. When a method returns, the backend keeps none of its arguments. Errors
// are told apart with errors.Is and the errors of package collective.
//
// A collective whose context ends, even before it starts, returns the context's
// error and breaks the group as Abort does. A broken group fails every later call.
// The Dst of a call that it interrupts is undefined. If a call's context has no
// deadline, the backend may apply a timeout of its own, and then returns
// context.DeadlineExceeded. It ignores a label in the context: a Group moves that
// into [Call.Label].
//
// A backend takes every [Kind], [DType] and [Op] that [Call.Check] passes.
type Backend interface {
	// Rank returns this rank's number, from 0.
	Rank() int
	// Size returns the number of ranks.
	Size() int

	// Do takes this rank's part in a collective, as described at [Kind]. Only
	// c.Dst changes.
	//
	// It takes part even if c fails [Call.Check]. If any rank's call is invalid, or
	// the calls do not belong together (see [Call.String]), Do fails on every rank:
	// with Check's error where the rank's own call is invalid, and elsewhere with
	// [collective.ErrMismatch] and a text that gives the reason, or shows the
	// differing labels and shapes. No tensor has then changed, and the group still
	// works. Do returns ErrInvalid and ErrMismatch in no other case, unless it is
	// called from two goroutines at once.
	//
	// A reduction leaves the same bits on every rank. The order of its operands
	// is the backend's choice. Float16 and BFloat16 accumulate in float32 and round
	// once, Mean divides the whole sum once, before that rounding, integers wrap,
	// and Min and Max treat NaN and -0 as Go's built-ins do. Each part of a complex
	// number is reduced as a float is.
	Do(ctx context.Context, c Call) error

	// Send sends src's elements and type, but not its shape, to a rank, which may
	// be this one. The tag is from 0 to 2^31-1. Messages between two ranks with one
	// tag arrive in order, and other tags do not block them. Send may wait for the
	// matching Recv. If ctx ends while it does, or in a Recv that has matched, the
	// backend may break the group.
	//
	// In Send and Recv, a malformed tensor or a bad rank or tag gets
	// [collective.ErrInvalid] and affects no other rank.
	Send(ctx context.Context, src Tensor, to, tag int) error

	// Recv receives the first message that matches from and tag, which may be
	// [collective.AnySource] and [collective.AnyTag], into the start of dst. If its
	// type differs or dst is too short, Recv returns the message's Status with
	// [collective.ErrMismatch] and leaves it queued. If ctx ends before a message
	// is matched, Recv returns ctx's error and the group still works. The same
	// holds for the backend's own timeout.
	Recv(ctx context.Context, dst Tensor, from, tag int) (Status, error)

	// Split is a collective that returns a new, independent group of the ranks that
	// pass the same color, numbered by key and then by their rank in this one. A
	// rank that passes a negative color gets a nil Backend and no error.
	Split(ctx context.Context, color, key int) (Backend, error)

	// Abort breaks this group, and no other: every rank's pending and later calls
	// get [collective.ErrAborted], with the text of cause, which may be nil. A call
	// that needs nothing more from this rank may still succeed.
	Abort(cause error)

	// Close leaves the group without waiting for any peer, and is harmless twice.
	// This rank's pending and later calls get [collective.ErrClosed], and peers that
	// still need it get [collective.ErrPeerLost]. Groups split from this one stay
	// open.
	Close() error
}
