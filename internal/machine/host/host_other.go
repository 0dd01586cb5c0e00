//go:build !linux

package host

import "embed"

// system is empty: there is no proc or sys to read.
var system embed.FS

// ThreadCPUs knows of none outside Linux.
func ThreadCPUs(int) ([]int, error) { return nil, nil }

// ThisCPU is 0 outside Linux.
func ThisCPU() int { return 0 }

// MoveThread can move no thread outside Linux.
func MoveThread(func(cpu int) bool) bool { return false }

func inode(string) uint64 { return 0 }

// FileLimit knows of no limit outside Linux.
func FileLimit() uint64 { return unlimited }

func addressLimit() uint64 { return unlimited }
