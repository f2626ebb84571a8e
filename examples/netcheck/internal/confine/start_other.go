//go:build !linux

package confine

import (
	"fmt"
	"os/exec"
	"runtime"
)

// Init does nothing on this system.
func Init() {}

// Start returns [ErrUnavailable].
func Start(*exec.Cmd) (*Process, error) {
	return nil, fmt.Errorf("%w: that needs the network namespaces of Linux, and this system is %s", ErrUnavailable, runtime.GOOS)
}
