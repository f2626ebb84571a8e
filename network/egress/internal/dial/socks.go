package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/net/proxy"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

func (f dialing) dialThroughSOCKS(ctx context.Context, r flow.Route) (net.Conn, error) {
	conn, err := f.reachSOCKS(ctx, r.Proxy)
	if err == nil && r.Proxy.TLS != nil {
		conn, err = Secure(ctx, f.Flow, conn, r.Proxy.TLS)
	}
	if err != nil {
		return nil, flow.Failure{Reason: connlog.ReasonProxy, Err: fmt.Errorf("reach the proxy: %w", err)}
	}
	target := r.Addr.String()
	if r.Basis == flow.RemoteName {
		target = hostPort(r.Host, r.Addr.Port())
	}
	if err := socksHandshake(ctx, r.Proxy, conn, target); err != nil {
		f.Release(conn)
		return nil, flow.Failure{Reason: handshakeFailure(err), Err: err}
	}
	return conn, nil
}

func hostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// handshakeFailure tells a server that the proxy cannot reach from a fault of the
// proxy. Package proxy gives a SOCKS5 reply code only as text.
func handshakeFailure(err error) network.Reason {
	switch _, reply, _ := strings.Cut(err.Error(), "unknown error "); reply {
	case "connection refused":
		return connlog.ReasonRefused
	case "network unreachable", "host unreachable":
		return connlog.ReasonUnreachable
	case "TTL expired":
		return connlog.ReasonTimedOut
	}
	return connlog.ReasonProxy
}

// reachSOCKS ignores the tenant's lists, because the proxy need not be in allowOut.
func (f dialing) reachSOCKS(ctx context.Context, p *flow.Proxy) (net.Conn, error) {
	if addr, err := netip.ParseAddr(p.Host); err == nil {
		return f.dialExternal(ctx, network.Destination{Addr: netip.AddrPortFrom(addr, p.Port)}, false)
	}
	at := func(ctx context.Context, addr netip.Addr) (Link, error) {
		conn, err := f.dialExternal(ctx, network.Destination{Addr: netip.AddrPortFrom(addr, p.Port), Host: p.Host}, false)
		return Link{Conn: conn}, err
	}
	if f.HTTPProxy.Resolves(p.Host, p.Port) {
		l, err := at(ctx, netip.Addr{})
		return l.Conn, err
	}
	// Not with the tenant's DNS servers, since TCP to those goes through this proxy.
	addrs, err := f.resolve(ctx, Question{Name: p.Host})
	if err != nil {
		return nil, err
	}
	winner, err := f.raceAddresses(ctx, addrs, at)
	return winner.Conn, err
}

// socksHandshake leaves conn connected to target. The caller keeps using conn, because
// the wrapper that package proxy returns can neither half-close nor splice.
func socksHandshake(ctx context.Context, p *flow.Proxy, conn net.Conn, target string) error {
	var auth *proxy.Auth
	if p.Config.Username != "" {
		auth = &proxy.Auth{User: p.Config.Username, Password: p.Config.Password.Reveal()}
	}
	dialer, err := proxy.SOCKS5("tcp", p.Config.Address, auth, openConnDialer{conn})
	if err != nil {
		return err
	}
	client, ok := dialer.(proxy.ContextDialer)
	if !ok {
		return errors.New("the SOCKS5 client takes no context")
	}
	_, err = client.DialContext(ctx, "tcp", target)
	return err
}

// openConnDialer gives package proxy a connection that is already open.
type openConnDialer struct{ conn net.Conn }

func (d openConnDialer) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }

func (d openConnDialer) DialContext(context.Context, string, string) (net.Conn, error) {
	return d.conn, nil
}
