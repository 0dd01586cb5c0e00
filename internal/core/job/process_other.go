//go:build !linux || !(amd64 || arm64)

package job

import (
	"errors"
	"os"
)

// Processes reports whether this system can run process ranks.
const Processes = false

func reopen(*os.File) (*os.File, error)            { return nil, errors.ErrUnsupported }
func lockRank(*os.File, int) (*os.File, error)     { return nil, errors.ErrUnsupported }
func keep(*os.File, int) ([]byte, error)           { return nil, errors.ErrUnsupported }
func (j *Job) watch() (stop func())                { return nil }
func (f *file) mapAnew(int64, int) ([]byte, error) { return nil, errors.ErrUnsupported }
func (f *file) locked(int) bool                    { return true }
func resident([]byte) bool                         { return true }
func unmapAnew([]byte)                             {}
