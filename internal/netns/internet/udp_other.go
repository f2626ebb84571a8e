//go:build !linux

package internet

import (
	"errors"
	"net"
)

func reportDestinations(*net.UDPConn) error { return errors.ErrUnsupported }
