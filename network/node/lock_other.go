//go:build !linux

package node

import (
	"errors"
	"fmt"
	"os"
)

func lock(string) (*os.File, error) {
	return nil, fmt.Errorf("this needs Linux: %w", errors.ErrUnsupported)
}
