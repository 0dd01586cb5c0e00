//go:build !linux

package memfd

import (
	"errors"
	"os"
)

func Create(string) (*os.File, error)      { return nil, errors.ErrUnsupported }
func CheckSealed(*os.File) error           { return errors.ErrUnsupported }
func Reserve(*os.File, int64, int64) error { return errors.ErrUnsupported }
func Punch(*os.File, int64, int64) error   { return errors.ErrUnsupported }
