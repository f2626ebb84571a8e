//go:build !linux

package relay

import "net"

// CanProbe reports whether a failed keep-alive probe on a connection can be seen.
func CanProbe(net.Conn) bool { return false }

func socketFailed(net.Conn) bool { return false }

// Pump copies one direction of a stream until it ends.
func (c *Conn) Pump(to, from net.Conn) error { return c.copyBuffered(to, from) }
