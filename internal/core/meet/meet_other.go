//go:build !linux

package meet

import (
	"context"
	"errors"
	"os"
)

// Meet fails, because ranks meet through Linux's sockets.
func Meet(context.Context, Config, createFunc) ([]*os.File, error) {
	return nil, errors.ErrUnsupported
}
