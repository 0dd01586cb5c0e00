//go:build !linux

package tier

import (
	"context"
	"errors"
)

// Without process ranks nobody can meet, so no beacon is ever wanted.

func lightBeacon(string) (stop func(), err error) { return nil, errors.ErrUnsupported }

func seesBeacon(context.Context, string) (bool, error) { return false, errors.ErrUnsupported }
