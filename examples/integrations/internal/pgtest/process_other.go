//go:build unix && !linux

package pgtest

import "syscall"

// EndsWithTest returns plain attributes: only Linux ties a child to its parent.
func EndsWithTest() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }
