//go:build !linux

package nftables

import (
	"errors"
	"fmt"
)

func openKernel() (kernel, error) {
	return nil, fmt.Errorf("this needs Linux: %w", errors.ErrUnsupported)
}
