//go:build !linux

package supervise

import "context"

// Run fails: supervision relies on Linux.
func Run(context.Context, Job) *Failure { return unsupported }
