package supervise

import (
	"context"
	"fmt"

	"github.com/huddle/huddle/internal/core/timeline"
)

// runTraced is run for a job that is to be traced. The launcher writes the file, so that
// it has all the attempts, however their ranks end.
func runTraced(ctx context.Context, job Job, target timeline.Target) *Failure {
	entry, err := target.Adopt()
	if err != nil {
		return failed(cannotTrace, err)
	}
	job.Env = append(job.Env, entry)
	failure := run(ctx, job)
	switch dropped, err := target.Merge(nil); {
	case err != nil && failure == nil:
		return failed(cannotTrace, err)
	case err != nil:
		fmt.Fprintln(job.Stderr, "huddle:", fmt.Errorf(cannotTrace, err))
	case dropped > 0:
		fmt.Fprintf(job.Stderr, "huddle: the trace has each rank's latest calls; %d earlier ones were dropped\n", dropped)
	}
	return failure
}

const cannotTrace = "cannot write the trace: %w"
