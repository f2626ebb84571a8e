//go:build !linux

package relay

import (
	"io"
	"net"
)

// CanProbe reports whether a failed keep-alive probe on a connection can be seen.
func CanProbe(net.Conn) bool { return false }

func socketFailed(net.Conn) bool { return false }

// Pump copies one direction of a stream until it ends.
func (c *Conn) Pump(to, from net.Conn) error { return c.copyBuffered(to, from) }

func (c *Conn) pumpThen(to, from net.Conn, done func(error)) { c.copyThen(to, from, done) }

func limitUnsent(io.Closer, int) {}
