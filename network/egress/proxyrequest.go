package egress

import (
	"bytes"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/network"
)

// proxyRequest is one request to the forward proxy.
type proxyRequest struct {
	rejected *rejection // if set, the other fields are not

	sandboxID     string
	authorization string
	destination   network.Destination // has a name or an address, never both
	isConnect     bool
	head          string // what to send to the server, unless isConnect
}

// rejection is the response to a request that no policy gets to see. Its message
// never quotes the request, which may hold a credential.
type rejection struct {
	status  int
	message string
}

func (r *rejection) send(guest net.Conn) {
	var headers string
	if r.status == http.StatusProxyAuthRequired {
		headers = "Proxy-Authenticate: Basic realm=\"sandbox\"\r\n"
	}
	sendLastResponse(guest, r.status, headers, r.message)
}

func badProxyRequest(message string) proxyRequest {
	return proxyRequest{rejected: &rejection{http.StatusBadRequest, message}}
}

// proxyHead reads the head of the first request, and moves offset past it.
func (b *firstBytes) proxyHead() (string, *rejection) {
	for b.need(b.offset+1) && isLineEnd(b.data[b.offset]) { // RFC 9112, section 2.2
		b.offset++
	}
	start := b.offset
	// A client that speaks TLS or SOCKS to the proxy would never send an empty line.
	if start < len(b.data) && !httpguts.IsTokenRune(rune(b.data[start])) {
		return "", &rejection{http.StatusBadRequest, "this is a plain HTTP proxy; start the proxy's URL with http://"}
	}
	for lineStart := start; b.need(b.offset + 1); {
		end := bytes.IndexByte(b.data[b.offset:], '\n')
		if end < 0 {
			b.offset = len(b.data)
			continue
		}
		b.offset += end + 1
		if line := string(b.data[lineStart:b.offset]); line == "\r\n" || line == "\n" {
			return string(b.data[start:b.offset]), nil
		}
		lineStart = b.offset
	}
	if len(b.data) == maxFirstBytes {
		return "", &rejection{http.StatusRequestHeaderFieldsTooLarge, errHeadTooLarge.Error()}
	}
	return "", &rejection{http.StatusRequestTimeout, "the request's headers did not end"}
}

func parseProxyRequest(head string) proxyRequest {
	line, fields, _ := strings.Cut(head, "\n")
	method, rest, _ := strings.Cut(trimLineEnd(line), " ")
	target, version, _ := strings.Cut(rest, " ")
	if !httpguts.ValidHeaderFieldName(method) || version != "HTTP/1.1" && version != "HTTP/1.0" {
		return badProxyRequest("the request line is not HTTP/1.0 or HTTP/1.1")
	}
	header, err := parseFields(fields)
	if err != nil {
		return badProxyRequest(err.Error())
	}
	r := proxyRequest{isConnect: method == http.MethodConnect}
	if values := header["Proxy-Authorization"]; len(values) == 1 {
		r.authorization = values[0]
	}
	var ok bool
	if r.isConnect {
		if r.destination, ok = parseAuthority(target, 0); !ok {
			return badProxyRequest("CONNECT needs a host and a port, such as example.com:443 or [2001:db8::1]:22")
		}
		return r
	}

	scheme, rest, _ := strings.Cut(target, "://")
	if !strings.EqualFold(scheme, "http") {
		return badProxyRequest("this is a proxy; send a whole http:// URL, or use CONNECT for https and other protocols")
	}
	host, path := rest, ""
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		host, path = rest[:end], rest[end:]
	}
	if r.destination, ok = parseAuthority(host, httpPort); !ok {
		return badProxyRequest("the URL needs a valid host and port, and no user name")
	}
	// The URL overrides Host (RFC 9112, section 3.2.2). A Host that agrees with it
	// stays as written, because a signature may cover it.
	if hosts := header["Host"]; len(hosts) == 1 {
		if named, _ := parseAuthority(hosts[0], httpPort); named == r.destination {
			host = hosts[0]
		}
	}
	if err := checkConnectionOptions(header); err != nil {
		return badProxyRequest(err.Error())
	}
	if target = "/" + strings.TrimPrefix(path, "/"); path == "" && method == http.MethodOptions {
		target = "*" // RFC 9112, section 3.2.4
	}
	r.head = method + " " + target + " " + version + "\r\nHost: " + host + "\r\n" + fieldsForServer(fields, header["Connection"])
	return r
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
			kept.WriteString(trimLineEnd(line))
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
