//go:build !linux

package confine

import (
	"fmt"
	"runtime"
)

// Init does nothing on this system.
func Init(func(Router)) {}

// Start returns [ErrUnavailable].
func Start([]string) (*Process, error) {
	return nil, fmt.Errorf("%w: that needs the network namespaces of Linux, and this system is %s", ErrUnavailable, runtime.GOOS)
}

type setup struct{}

func (*setup) exec(string, []string, View) error { return ErrUnavailable }

type witness struct{}

func startWitness() *witness { return nil }

func (*witness) stop() {}
