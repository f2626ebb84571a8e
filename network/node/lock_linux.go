package node

import (
	"errors"
	"os"
	"syscall"
)

// lock holds a file until it is closed or the process ends.
func lock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		err = errors.New("another node is using it; close that node first, or give another folder")
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}
