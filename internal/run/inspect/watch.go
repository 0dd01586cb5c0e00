package inspect

import (
	"errors"
	"fmt"
	"time"
)

// sampleGap is the time between two samples of a job's state.
const sampleGap = 10 * time.Millisecond

// Jobs returns this user's jobs that have a name, or all of them if name is empty, in order
// of name. Jobs may share a name. If one that was named cannot be read, there is an error too.
func Jobs(name string) ([]Job, error) {
	return report(name, sampleGap, describe, func(name, why string) Job { return Job{Name: name, Error: why} })
}

// Activities is like [Jobs], but watches them for an interval. It leaves out any that end meanwhile.
func Activities(name string, interval time.Duration) ([]Activity, error) {
	return report(name, interval, measure, func(name, why string) Activity { return Activity{Name: name, Error: why} })
}

// An observation is two samples of a job, and its ranks at the second.
type observation struct {
	name        string
	before, now *sample
	ranks       []Rank // none is Closed or Waiting yet
	err         error
}

func report[T Job | Activity](name string, interval time.Duration,
	interpret func(name string, before, now *sample, ranks []Rank) T, unreadable func(name, why string) T,
) ([]T, error) {
	observations, err := observe(name, interval)
	reports := []T{}
	for _, o := range observations {
		if o.err == nil {
			reports = append(reports, interpret(o.name, o.before, o.now, o.ranks))
			continue
		}
		reports = append(reports, unreadable(o.name, o.err.Error()))
		if name != "" {
			err = errors.Join(err, fmt.Errorf("cannot read job %q: %w", name, o.err))
		}
	}
	return reports, err
}
