package dial

import (
	"bytes"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/network/egress/internal/head"
)

// forwardingConn is a connection to the proxy that takes requests for one origin.
type forwardingConn struct {
	net.Conn
	proxy  *HTTPProxy
	origin string

	quotes []quotedPassword
	recent []byte // the end of what has been read, as it arrived
	toHide int    // at the start of the next read
}

// quotedPassword is one spelling of the proxy's password, which is found by the text before
// it. A search for the password itself would hold back a response that ends like its start.
type quotedPassword struct {
	after  []byte
	length int
}

func (p *HTTPProxy) forwardOver(conn net.Conn, origin string) *forwardingConn {
	c := &forwardingConn{Conn: conn, proxy: p, origin: origin}
	if line := strings.TrimSpace(p.authorization.Reveal()); line != "" {
		public, secret := line[:p.publicBytes], line[p.publicBytes:]
		c.quotes = []quotedPassword{
			{[]byte(public), len(secret)},
			{[]byte(strings.ReplaceAll(url.QueryEscape(public), "+", "%20")), len(url.QueryEscape(secret))},
		}
	}
	return c
}

// Read hides the proxy's password. Some versions of Squid quote the request on their
// error pages, as text and in a link (CVE-2025-62168).
func (c *forwardingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.quotes != nil {
		c.hidePassword(p[:n])
	}
	return n, err
}

// hidePassword searches a copy, so that hiding one quote cannot keep the next from being found.
func (c *forwardingConn) hidePassword(piece []byte) {
	window, carried, longest := slices.Concat(c.recent, piece), c.toHide, 0
	hide := func(start, length int) {
		for i := start; i < min(start+length, len(piece)); i++ {
			piece[i] = '*'
		}
		c.toHide = max(c.toHide, start+length-len(piece))
	}
	c.toHide = 0
	hide(0, carried)
	for _, q := range c.quotes {
		longest = max(longest, len(q.after))
		for rest, found := window[max(len(c.recent)-len(q.after)+1, 0):], true; found; {
			if _, rest, found = bytes.Cut(rest, q.after); found {
				hide(len(piece)-len(rest), q.length)
			}
		}
	}
	c.recent = append(c.recent[:0], window[max(len(window)-longest, 0):]...)
}

// NetConn is for [flow.Flow.Release].
func (c *forwardingConn) NetConn() net.Conn { return c.Conn }

// CloseWrite lets the proxy see that the guest has left.
func (c *forwardingConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// ForServer returns what to write to l for a plain HTTP request that has been judged:
// text, which is its head, unless l leads to the operator's HTTP proxy.
func (l Link) ForServer(request *head.Request, text string) string {
	c, ok := l.Conn.(*forwardingConn)
	if !ok {
		return text
	}
	line, fields, _ := strings.Cut(text, "\n")
	target := c.origin + strings.TrimPrefix(request.OriginForm(), "*") // RFC 9112, section 3.2.4
	// With Max-Forwards, the proxy itself would respond to a TRACE, and echo its credentials.
	fields = head.WithoutFields(fields, head.Named("Max-Forwards", "Proxy-Authorization"))
	return strings.Replace(line, " "+request.Target+" ", " "+target+" ", 1) + "\n" + c.proxy.authorization.Reveal() + fields
}
