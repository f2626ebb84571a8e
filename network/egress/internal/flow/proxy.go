package flow

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"strconv"

	"github.com/e2bnet/e2bnet/network"
)

// Proxy is a tenant's SOCKS5 proxy, ready to dial.
type Proxy struct {
	Config network.Proxy
	Host   string
	Port   uint16
	TLS    *tls.Config // nil for plain TCP
}

// newProxy takes a proxy that a Policy has validated, or nil.
func newProxy(config *network.Proxy) *Proxy {
	if config == nil {
		return nil
	}
	host, portText, _ := net.SplitHostPort(config.Address)
	port, _ := strconv.ParseUint(portText, 10, 16)
	p := &Proxy{Config: *config, Host: host, Port: uint16(port)}
	if config.TLS != nil {
		p.TLS = &tls.Config{ServerName: config.TLS.ServerName}
		if config.TLS.CACert != "" {
			p.TLS.RootCAs = x509.NewCertPool()
			p.TLS.RootCAs.AppendCertsFromPEM([]byte(config.TLS.CACert))
		}
	}
	return p
}

// Equal reports whether two proxies, which may be nil, have the same settings.
func (p *Proxy) Equal(other *Proxy) bool {
	if p == other || p == nil || other == nil {
		return p == other
	}
	a, b := p.Config, other.Config
	sameTLS := a.TLS == b.TLS || a.TLS != nil && b.TLS != nil && *a.TLS == *b.TLS
	return a.Address == b.Address && a.Username == b.Username && a.Password.Equal(b.Password) && sameTLS
}
