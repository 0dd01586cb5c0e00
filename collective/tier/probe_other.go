//go:build !linux

package tier

// Without process ranks no two ranks can meet.

func listenForProbes(string) (stop func(), err error) { return func() {}, nil }

func probe(string) (bool, error) { return false, nil }
