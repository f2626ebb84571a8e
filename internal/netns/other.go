//go:build !linux

package netns

import "errors"

var errNotLinux = errors.New("network namespaces need Linux")

// Do calls f in the Host, and fails for any other namespace.
func (ns Namespace) Do(f func() error) error {
	if ns == Host {
		return f()
	}
	return errNotLinux
}

// Isolate fails.
func Isolate() error { return errNotLinux }

// Isolated reports false.
func Isolated() bool { return false }
