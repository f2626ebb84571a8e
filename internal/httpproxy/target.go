package httpproxy

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"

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
	u := out.URL
	path, query := RawPath(u), u.RawQuery
	if path == u.EscapedPath() && !strings.Contains(query, " ") {
		return
	}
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
	x.trace.GotConn = func(info httptrace.GotConnInfo) {
		if conn, ok := info.Conn.(*tls.Conn); ok && conn.ConnectionState().NegotiatedProtocol == "h2" {
			set(" ")
			return
		}
		set("%20")
		if conn, ok := info.Conn.(*http1Conn); ok && authority != "" {
			conn.omit.Store(&span{start: len(out.Method + " "), length: len(u.Scheme + ":" + authority)})
		}
	}
}

// HTTP1Conn wraps a connection on which a transport will speak HTTP/1. With TLS,
// wrap the TLS connection. Without the wrapper, a target such as "//a|b" is sent
// as an absolute URL.
func HTTP1Conn(conn net.Conn) net.Conn { return &http1Conn{Conn: conn} }

type http1Conn struct {
	net.Conn
	omit atomic.Pointer[span] // bytes to leave out of the next request line
}

type span struct{ start, length int }

func (c *http1Conn) Write(p []byte) (int, error) {
	omit := c.omit.Swap(nil)
	if omit == nil {
		return c.Conn.Write(p)
	}
	start, end := min(omit.start, len(p)), min(omit.start+omit.length, len(p))
	if rest := omit.length - (end - start); rest > 0 {
		c.omit.Store(&span{omit.start - start, rest})
	}
	if _, err := c.Conn.Write(append(p[:start:start], p[end:]...)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// CloseWrite passes a half-close on after a protocol switch.
func (c *http1Conn) CloseWrite() error { return closeWrite(c.Conn) }
