package inspect

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// dialTLS connects to the server by the route that was decided for the guest's
// connection, and verifies its certificate. It offers the given protocols.
func (i *interception) dialTLS(protocols ...string) (_ net.Conn, err error) {
	if !i.addUpstream() {
		return nil, flow.Denied(i.target.Destination, flow.ReasonLimit)
	}
	ctx, cancel := context.WithTimeout(i.Ctx, dial.Timeout)
	defer cancel()
	conn, err := i.dial(ctx)
	if err != nil {
		i.removeUpstream()
		return nil, err
	}
	// The flow closes its connections with its lock held, so Close cannot release them itself.
	var secured net.Conn
	dialed := make(chan struct{})
	defer close(dialed)
	socket := &upstreamSocket{Conn: conn, onClose: sync.OnceFunc(func() {
		i.Background(func() {
			<-dialed
			i.Release(secured)
			i.Release(conn)
			i.removeUpstream()
		})
	})}
	secured, err = dial.Secure(ctx, i.Flow, socket, &tls.Config{ServerName: i.serverName(), RootCAs: i.inspector.UpstreamRoots, NextProtos: protocols})
	if err != nil {
		_ = socket.Close()
	}
	return secured, err
}

func (i *interception) dial(ctx context.Context) (_ net.Conn, err error) {
	i.mu.Lock()
	conn := i.first
	i.first = nil
	i.mu.Unlock()
	if conn != nil && time.Since(i.firstAt) <= firstLinkFreshFor {
		return conn, nil
	}
	i.Release(conn) // the server may have closed it while waiting for a ClientHello
	err = flow.ErrPanicked
	defer i.Node.SurvivePanic()
	return i.inspector.Dialer.DialRoute(ctx, i.Flow, i.target)
}

// addUpstream counts each upstream connection after the first against the
// sandbox's limit. Otherwise HTTP/2 streams to an HTTP/1.1 server would multiply it.
func (i *interception) addUpstream() bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.upstreams > 0 && !i.Sandbox.Slots.Take() {
		return false
	}
	i.upstreams++
	return true
}

func (i *interception) removeUpstream() {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.upstreams--; i.upstreams > 0 {
		i.Sandbox.Slots.Give()
	}
}

type upstreamSocket struct {
	net.Conn
	onClose func()
}

func (c *upstreamSocket) Close() error {
	c.onClose()
	return c.Conn.Close()
}
