//go:build !linux

package host

import "io/fs"

// system is empty: there is no proc or sys to read.
var system fs.FS = emptyFS{}

type emptyFS struct{}

func (emptyFS) Open(string) (fs.File, error) { return nil, fs.ErrNotExist }

func affinity() []int { return nil }

// ThisCPU is 0 outside Linux.
func ThisCPU() int { return 0 }

// MoveThread can move no thread outside Linux.
func MoveThread(func(cpu int) bool) bool { return false }

func inode(string) uint64 { return 0 }

func ulimits() (addressSpace, fileSize uint64) { return unlimited, unlimited }
