package head

import (
	"errors"
	"net/http"
	"net/netip"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// Proxied is a request to a forward proxy.
type Proxied struct {
	// Destination has a name or an address, never both.
	Destination network.Destination
	IsConnect   bool
	// IsHTTPS says that the target is an https:// URL, which the proxy must fetch over TLS.
	IsHTTPS bool
	// Head is what to send to the server, unless IsConnect.
	Head string
}

// ForProxy reads r as a forward proxy does. Its errors never quote r, which may hold a credential.
func (r Request) ForProxy() (Proxied, error) {
	p := Proxied{IsConnect: r.Method == http.MethodConnect}
	var ok bool
	if p.IsConnect {
		if p.Destination, ok = parseAuthority(r.Target, 0); !ok {
			return Proxied{}, errors.New("CONNECT needs a host and a port, such as example.com:443 or [2001:db8::1]:22")
		}
		return p, nil
	}

	scheme, rest, _ := strings.Cut(r.Target, "://")
	usualPort := uint16(80)
	if p.IsHTTPS = strings.EqualFold(scheme, "https"); p.IsHTTPS {
		usualPort = 443
	} else if !strings.EqualFold(scheme, "http") {
		return Proxied{}, errors.New("this is a proxy; send a whole http:// or https:// URL, or use CONNECT")
	}
	host, path := rest, ""
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		host, path = rest[:end], rest[end:]
	}
	host = host[strings.LastIndexByte(host, '@')+1:] // GNU wget leaves a user and password in the URL
	if p.Destination, ok = parseAuthority(host, usualPort); !ok {
		return Proxied{}, errors.New("the URL needs a valid host and port")
	}
	// The URL overrides Host (RFC 9112, section 3.2.2). A Host that agrees with it
	// stays as written, because a signature may cover it.
	if hosts := r.Header["Host"]; len(hosts) == 1 {
		if named, _ := parseAuthority(hosts[0], usualPort); named == p.Destination {
			host = hosts[0]
		}
	}
	target := "/" + strings.TrimPrefix(path, "/")
	if path == "" && r.Method == http.MethodOptions {
		target = "*" // RFC 9112, section 3.2.4
	}
	p.Head = r.Method + " " + target + " " + r.Version + "\r\nHost: " + host + "\r\n" + fieldsForServer(r.fields, r.Header["Connection"])
	return p, nil
}

// fieldsForServer removes Host and the hop-by-hop fields (RFC 9110, section 7.6.1).
// Responses pass unchanged, so the options that ask for a kind of response stay.
func fieldsForServer(fields string, connection []string) string {
	var kept strings.Builder
	removed := map[string]bool{"host": true, "connection": true, "keep-alive": true, "proxy-authorization": true, "proxy-connection": true}
	var options []string
	for option := range strings.SplitSeq(strings.Join(connection, ","), ",") {
		switch option = strings.Trim(option, " \t"); strings.ToLower(option) {
		case "":
		case "close", "te", "upgrade":
			options = append(options, option)
		default:
			removed[strings.ToLower(option)] = true
		}
	}
	if options != nil {
		kept.WriteString("Connection: " + strings.Join(options, ", ") + "\r\n")
	}
	for line := range strings.Lines(fields) {
		if name, _, _ := strings.Cut(line, ":"); !removed[strings.ToLower(name)] {
			kept.WriteString(TrimLineEnd(line))
			kept.WriteString("\r\n")
		}
	}
	return kept.String()
}

// parseAuthority parses HOST:PORT. With a defaultPort, the port is optional.
func parseAuthority(text string, defaultPort uint16) (d network.Destination, ok bool) {
	host, port := text, uint64(defaultPort)
	if colon := strings.LastIndexByte(text, ':'); colon > strings.LastIndexByte(text, ']') {
		host = text[:colon]
		if digits := text[colon+1:]; digits != "" {
			var err error
			if port, err = strconv.ParseUint(digits, 10, 16); err != nil {
				return d, false
			}
		}
	}
	var addr netip.Addr
	switch {
	case strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]"):
		addr, _ = netip.ParseAddr(host[1 : len(host)-1])
		ok = addr.Is6() && addr.Zone() == ""
	case strings.Contains(host, ":"):
	default:
		if d.Host = network.NormalizeHost(host); d.Host == "" {
			addr, _ = netip.ParseAddr(host)
		}
		ok = d.Host != "" || addr.IsValid()
	}
	if !ok || port == 0 {
		return network.Destination{}, false
	}
	d.Addr = netip.AddrPortFrom(addr.Unmap(), uint16(port))
	return d, true
}
