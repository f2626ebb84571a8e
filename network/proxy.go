package network

import (
	"crypto/x509"
	"net"
	"net/netip"
	"strings"
	"unicode/utf8"
)

const (
	maxCredentialBytes = 255 // SOCKS5 gives each length one byte
	maxCACertBytes     = 8192
)

func (in *parser) readProxy(written *Proxy) {
	if written == nil || !in.supports(FeatureProxy, "egressProxy") {
		return
	}
	proxy := written.clone()
	host, port := in.readProxyAddress(proxy.Address)
	proxy.Address = net.JoinHostPort(host, port)

	in.checkCredential("egressProxy.username", proxy.Username)
	in.checkCredential("egressProxy.password", proxy.Password.Reveal())
	if proxy.Username == "" && !proxy.Password.IsZero() {
		in.addf("egressProxy.username", CodeRequired, "is missing, and a password needs one; add it")
	}
	proxy.TLS = in.readProxyTLS(proxy.TLS, host)
	in.proxy = proxy
}

func (in *parser) checkCredential(field, value string) {
	if in.within(field, len(value), maxCredentialBytes, "bytes") && !utf8.ValidString(value) {
		in.addf(field, CodeInvalid, "is not valid UTF-8, so it cannot be stored; choose another")
	}
}

// readProxyAddress quotes no text that may hold a login. Proxy vendors hand out
// "host:port:user:password" and "host:port@user:password".
func (in *parser) readProxyAddress(written string) (host, port string) {
	const field, form = "egressProxy.address", `write "host:port", such as "proxy.example.com:1080"`
	address := strings.TrimSpace(written)
	host, port, err := net.SplitHostPort(address)
	switch {
	case address == "":
		in.addf(field, CodeRequired, "is missing; %s", form)
	case strings.Contains(address, "@"):
		in.addf(field, CodeInvalid, "has credentials in it; move them to username and password, and %s", form)
	case strings.Contains(address, "://"):
		in.addf(field, CodeInvalid, "is a URL; put credentials in username and password, and %s", form)
	case err != nil && strings.Count(address, ":") > 1:
		in.addf(field, CodeInvalid, "has too many colons; put credentials in username and password, an IPv6 address in brackets, and %s", form)
	case strings.Trim(port, "0123456789-") != "":
		in.addf(field, CodeInvalid, "has text after the colon that is not a port; put credentials in username and password, and %s", form)
	case err != nil || host == "" || parsePort(port) == 0:
		in.addf(field, CodeInvalid, "%s needs a host and a port from 1 to 65535; %s", shown(written), form)
	default:
		host = in.readHost(field, host)
		if addr, err := netip.ParseAddr(host); err == nil {
			in.checkProxyAddr(field, addr)
		}
	}
	return host, port
}

// The enforcer checks a proxy with a hostname when it dials.
func (in *parser) checkProxyAddr(field string, addr netip.Addr) {
	for _, entry := range in.blocked.entries {
		if entry.prefix.Contains(addr) {
			in.addf(field, CodeBlocked, "%q is in %s, which no sandbox may reach; use the proxy's public address", addr, entry.text)
			return
		}
	}
}

// readHost returns the normal form of a name or address.
func (in *parser) readHost(field, host string) string {
	if addr, err := netip.ParseAddr(host); err == nil && addr.Zone() == "" {
		return addr.Unmap().String()
	}
	name, err := parseName(host)
	if err != nil {
		in.addf(field, CodeInvalid, "%s is not a host; write a name such as \"proxy.example.com\", or an address", shown(host))
	}
	return name
}

func (in *parser) readProxyTLS(tls *ProxyTLS, host string) *ProxyTLS {
	const field = "egressProxy.tls"
	switch {
	case tls == nil:
		return nil
	case !tls.Enabled:
		if *tls != (ProxyTLS{}) {
			in.addf(field+".enabled", CodeInvalid, "is false, so serverName and caCert would do nothing; set it to true, or remove them")
		}
		return nil
	case tls.ServerName == "":
		tls.ServerName = host
	case in.within(field+".serverName", len(tls.ServerName), maxNameBytes, "bytes"):
		tls.ServerName = in.readHost(field+".serverName", strings.TrimSpace(tls.ServerName))
	}
	if tls.CACert != "" && in.within(field+".caCert", len(tls.CACert), maxCACertBytes, "bytes") &&
		!x509.NewCertPool().AppendCertsFromPEM([]byte(tls.CACert)) {
		in.addf(field+".caCert", CodeInvalid, `holds no certificate; give the PEM text, from "-----BEGIN CERTIFICATE-----" on`)
	}
	return tls
}
