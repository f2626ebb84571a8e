package httpproxy

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// RawPath returns the path of u as the client wrote it. [url.URL.EscapedPath]
// does not: if a path has a character such as "|", it encodes the decoded path
// again, which turns "%2F" into "/".
func RawPath(u *url.URL) string {
	if u.RawPath != "" {
		if path, err := url.PathUnescape(u.RawPath); err == nil && path == u.Path {
			return u.RawPath
		}
	}
	return u.EscapedPath()
}

// keepTarget makes the transport send the path and query of out unchanged. The
// one exception is a space, which only HTTP/2 can carry.
func (x *exchange) keepTarget(out *http.Request) {
	u := *out.URL
	path, query := RawPath(&u), u.RawQuery
	if x.fitTarget = nil; path == u.EscapedPath() && !strings.Contains(query, " ") {
		return
	}
	out.URL = &u
	// The transport sends Opaque as it is, unless it starts with "//". Such a path
	// must follow a host. HTTP/2 removes that host again, and so does http1Conn.
	var authority string
	if strings.HasPrefix(path, "//") {
		host, _ := httpguts.PunycodeHostPort(cmp.Or(out.Host, u.Host)) // the transport reports the error
		authority = "//" + host
	}
	set := func(space string) {
		u.Opaque, u.RawQuery = authority+strings.ReplaceAll(path, " ", space), strings.ReplaceAll(query, " ", space)
	}
	set("%20")
	x.fitTarget = func(upstream net.Conn) {
		if IsHTTP2(upstream) {
			set(" ")
			return
		}
		set("%20")
		if conn, ok := upstream.(*http1Conn); ok && authority != "" {
			conn.omit.Store(&span{start: len(out.Method + " "), length: len(u.Scheme + ":" + authority)})
		}
	}
}

// IsHTTP2 reports whether conn is a TLS connection that has negotiated HTTP/2.
func IsHTTP2(conn net.Conn) bool {
	secured, ok := conn.(*tls.Conn)
	return ok && secured.ConnectionState().NegotiatedProtocol == "h2"
}
