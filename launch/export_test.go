package launch

import (
	"context"

	"github.com/huddle/huddle/collective"
)

// MainOnGoroutines is Main as it is on systems without process ranks.
func MainOnGoroutines(size int, rank func(context.Context, *collective.Comm) error) {
	exit(serve(context.Background(), Options{Size: size}, false, rank))
}
