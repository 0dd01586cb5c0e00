package collective

import (
	"context"

	labels "github.com/huddle/huddle/internal/label"
)

// WithLabel returns a context that gives a name, such as a tensor's, to the
// collectives called with it. Ranks must agree on the name as on the rest of the
// call, which catches two buffers of one size being passed in a different order.
// The empty label is the same as none.
func WithLabel(ctx context.Context, label string) context.Context { return labels.With(ctx, label) }
