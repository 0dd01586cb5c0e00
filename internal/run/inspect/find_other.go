//go:build !linux

package inspect

import (
	"errors"
	"fmt"
	"time"
)

func observe(string, time.Duration) ([]observation, error) {
	return nil, fmt.Errorf("inspect: jobs of processes need Linux: %w", errors.ErrUnsupported)
}

// Meetings finds none, since only Linux has jobs of processes.
func Meetings() []*Meeting { return nil }
