//go:build !linux

package shm

import (
	"errors"
	"os"
)

func createFile(string) (*os.File, error) { return nil, errors.ErrUnsupported }
func checkSealed(*os.File) error          { return errors.ErrUnsupported }
func reserve(*os.File, Range) error       { return errors.ErrUnsupported }
func punch(*os.File, Range) error         { return errors.ErrUnsupported }
