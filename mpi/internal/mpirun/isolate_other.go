//go:build !linux

package mpirun

func isolated(f func() error) error { return f() }
