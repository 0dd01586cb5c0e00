package fault

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// RejectKey is a context key for the layers above package collective. A Barrier whose
// context holds an error under it fails on every rank, as if that error had been
// found in this rank's arguments.
type RejectKey struct{}

// LabelKey is the context key of collective.WithLabel. Its value is a fmt.Stringer.
type LabelKey struct{}

// Label returns the label that ctx holds, or "".
func Label(ctx context.Context) string {
	if l, ok := ctx.Value(LabelKey{}).(fmt.Stringer); ok {
		return l.String()
	}
	return ""
}

// JoinLabels returns one label that holds both, either of which may be empty.
func JoinLabels(outer, inner string) string {
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + ": " + inner
}

// Expiry is ctx.Err, except that it does not wait for a deadline's timer to fire.
func Expiry(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return nil
}

// Cancelled returns the fault for an expired context, with its cause if it has one.
func Cancelled(ctx context.Context, expired error, blamed []int, state string) *Fault {
	f := New(expired, blamed, "%s: %v", state, expired)
	if cause := context.Cause(ctx); cause != nil && !errors.Is(expired, cause) {
		f.Text += fmt.Sprintf(" (%v)", cause)
	}
	return f
}
