package dial

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// HTTPProxy is the operator's proxy for outgoing connections. A nil one takes nothing.
type HTTPProxy struct {
	host          string
	port          uint16
	tls           *tls.Config    // nil for http://
	authorization network.Secret // a header line, or empty
	publicBytes   int            // at the start of authorization, which encode no part of the password
	resolvesNames bool
	choose        func(*url.URL) (*url.URL, error)
}

// NewHTTPProxy takes the fields of egress.HTTPProxy. Its errors never quote the URL.
func NewHTTPProxy(text network.Secret, noProxy string, resolvesNames bool, roots *x509.CertPool) (*HTTPProxy, error) {
	written := strings.TrimSpace(text.Reveal())
	if !strings.Contains(written, "://") {
		written = "http://" + written // as curl reads it
	}
	u, err := url.Parse(written)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("is not the URL of an HTTP proxy; write one such as http://user:password@proxy.example.com:3128, and percent-encode the password")
	}
	p := &HTTPProxy{host: u.Hostname(), port: flow.HTTPPort, resolvesNames: resolvesNames}
	if u.Scheme == "https" {
		p.port, p.tls = flow.HTTPSPort, &tls.Config{ServerName: p.host, RootCAs: roots}
	}
	if u.Port() != "" {
		port, err := strconv.ParseUint(u.Port(), 10, 16)
		if p.port = uint16(port); err != nil || port == 0 {
			return nil, errors.New("has a bad port; give one from 1 to 65535")
		}
	}
	if u.User != nil {
		password, _ := u.User.Password()
		field, user := "Proxy-Authorization: Basic ", u.User.Username()+":"
		p.authorization = network.NewSecret(field + base64.StdEncoding.EncodeToString([]byte(user+password)) + "\r\n")
		p.publicBytes = len(field) + len(user)*8/6
	}
	p.choose = (&httpproxy.Config{HTTPSProxy: "http://proxy", NoProxy: noProxy}).ProxyFunc()
	return p, nil
}

func (p *HTTPProxy) takesHost(host string, port uint16) bool {
	chosen, _ := p.choose(&url.URL{Scheme: "https", Host: hostPort(host, port)})
	return chosen != nil
}

// takes reports whether NoProxy has neither the address nor the name of a destination.
func (p *HTTPProxy) takes(to network.Destination) bool {
	port := to.Addr.Port()
	return p != nil && p.takesHost(to.Addr.Addr().String(), port) && (to.Host == "" || p.takesHost(to.Host, port))
}

// Resolves reports whether a name goes to the proxy with no lookup.
func (p *HTTPProxy) Resolves(name string, port uint16) bool {
	return p != nil && p.resolvesNames && name != "" && p.takesHost(name, port)
}

func (f dialing) dialThroughHTTPProxy(ctx context.Context, to network.Destination, isPlainHTTP bool) (net.Conn, error) {
	conn, err := f.reachHTTPProxy(ctx)
	if err != nil {
		return nil, flow.Failure{Reason: connlog.ReasonProxy, Err: fmt.Errorf("reach the operator's HTTP proxy: %w", err)}
	}
	target := to.Addr.String()
	if !to.Addr.IsValid() {
		// Most proxies refuse a CONNECT to port 80.
		if target = hostPort(to.Host, to.Addr.Port()); isPlainHTTP {
			return f.HTTPProxy.forwardOver(conn, "http://"+strings.TrimSuffix(target, ":80")), nil
		}
	}
	if err := f.HTTPProxy.connect(ctx, conn, target); err != nil {
		f.Release(conn)
		return nil, flow.Failure{Reason: connlog.ReasonProxy, Err: fmt.Errorf("the operator's HTTP proxy: %w", err)}
	}
	return conn, nil
}

// reachHTTPProxy checks no address, since the operator chose it. A short name is looked
// up under the host's search domains.
func (f dialing) reachHTTPProxy(ctx context.Context) (net.Conn, error) {
	p := f.HTTPProxy
	addr, err := netip.ParseAddr(p.host)
	addrs := []netip.Addr{addr}
	if err != nil {
		if addrs, err = f.Resolver.LookupNetIP(ctx, "ip", p.host); err != nil || len(addrs) == 0 {
			return nil, cmp.Or(err, errors.New("its name has no address"))
		}
		addrs = interleaveFamilies(addrs)
	}
	l, err := f.raceAddresses(ctx, addrs, func(ctx context.Context, addr netip.Addr) (Link, error) {
		conn, err := f.open(ctx, netip.AddrPortFrom(addr, p.port))
		return Link{Conn: conn}, err
	})
	if err != nil || p.tls == nil {
		return l.Conn, err
	}
	return Secure(ctx, f.Flow, l.Conn, p.tls)
}

// connect leaves conn connected to target.
func (p *HTTPProxy) connect(ctx context.Context, conn net.Conn, target string) error {
	const maxResponseBytes = 16 << 10
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(flow.LongAgo()) })
	defer stop()
	if _, err := fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n%s\r\n", target, p.authorization.Reveal()); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(byteByByte{conn}, maxResponseBytes)), &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // the body is the tunnel
	switch {
	case err != nil:
		return err
	case response.StatusCode/100 != 2:
		return fmt.Errorf("CONNECT %s got status %d", target, response.StatusCode)
	case !stop():
		return ctx.Err()
	}
	return nil
}

// byteByByte keeps a buffer from taking the bytes of a server that speaks first.
type byteByByte struct{ io.Reader }

func (r byteByByte) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 1)]) }
