//go:build !linux

package dial

import "syscall"

func startConnecting(string, string, syscall.RawConn) error { return nil }
