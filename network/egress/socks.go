package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/net/proxy"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// socksProxy is a tenant's proxy, ready to dial.
type socksProxy struct {
	config network.Proxy
	host   string
	port   uint16
	tls    *tls.Config // nil for plain TCP
}

// newSOCKSProxy takes a proxy that a Policy has validated, or nil.
func newSOCKSProxy(config *network.Proxy) *socksProxy {
	if config == nil {
		return nil
	}
	host, portText, _ := net.SplitHostPort(config.Address)
	port, _ := strconv.ParseUint(portText, 10, 16)
	p := &socksProxy{config: *config, host: host, port: uint16(port)}
	if config.TLS != nil {
		p.tls = &tls.Config{ServerName: config.TLS.ServerName}
		if config.TLS.CACert != "" {
			p.tls.RootCAs = x509.NewCertPool()
			p.tls.RootCAs.AppendCertsFromPEM([]byte(config.TLS.CACert))
		}
	}
	return p
}

func (p *socksProxy) equal(other *socksProxy) bool {
	if p == other || p == nil || other == nil {
		return p == other
	}
	a, b := p.config, other.config
	sameTLS := a.TLS == b.TLS || a.TLS != nil && b.TLS != nil && *a.TLS == *b.TLS
	return a.Address == b.Address && a.Username == b.Username && a.Password.Equal(b.Password) && sameTLS
}

// proxyTLSConn is a TLS client around a connection that the flow holds.
type proxyTLSConn struct{ *tls.Conn }

func (f *flow) dialThroughProxy(ctx context.Context, r route) (net.Conn, error) {
	conn, err := f.dialProxy(ctx, r.proxy)
	if err != nil {
		return nil, failure{connlog.ReasonProxy, fmt.Errorf("reach the proxy: %w", err)}
	}
	if r.proxy.tls != nil {
		conn = &proxyTLSConn{tls.Client(conn, r.proxy.tls)}
	}
	target := r.Addr.String()
	if r.basis == remoteName {
		target = net.JoinHostPort(r.Host, strconv.Itoa(int(r.Addr.Port())))
	}
	if err := r.proxy.handshake(ctx, conn, target); err != nil {
		f.release(conn)
		return nil, failure{handshakeFailure(err), err}
	}
	return conn, nil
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

// dialProxy ignores the tenant's lists, because the proxy need not be in allowOut.
func (f *flow) dialProxy(ctx context.Context, p *socksProxy) (net.Conn, error) {
	if addr, err := netip.ParseAddr(p.host); err == nil {
		return f.dialExternal(ctx, "tcp", network.Destination{Addr: netip.AddrPortFrom(addr, p.port)})
	}
	addrs, err := f.resolve(ctx, p.host)
	if err != nil {
		return nil, err
	}
	winner, err := f.raceAddresses(ctx, addrs, func(ctx context.Context, addr netip.Addr) (link, error) {
		conn, err := f.dialExternal(ctx, "tcp", network.Destination{Addr: netip.AddrPortFrom(addr, p.port), Host: p.host})
		return link{conn: conn}, err
	})
	return winner.conn, err
}

// handshake leaves conn connected to target. The caller keeps using conn, because
// the wrapper that package proxy returns can neither half-close nor splice.
func (p *socksProxy) handshake(ctx context.Context, conn net.Conn, target string) error {
	var auth *proxy.Auth
	if p.config.Username != "" {
		auth = &proxy.Auth{User: p.config.Username, Password: p.config.Password.Reveal()}
	}
	dialer, err := proxy.SOCKS5("tcp", p.config.Address, auth, openConnDialer{conn})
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
