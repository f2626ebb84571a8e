package httpproxy

import (
	"bytes"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

// HTTP1Conn wraps a connection on which a transport will speak HTTP/1. With TLS,
// wrap the TLS connection. Without the wrapper, a target such as "//a|b" is sent as
// an absolute URL, and the transport writes any bytes that follow a response to the
// global logger. Those bytes may echo a credential.
func HTTP1Conn(conn net.Conn) net.Conn {
	c := &http1Conn{Conn: conn}
	c.requestIsNext.Store(true)
	return c
}

type http1Conn struct {
	net.Conn
	omit    atomic.Pointer[span]     // bytes to leave out of the next request line
	headFor atomic.Pointer[exchange] // set until its response has a head

	requestIsNext atomic.Bool  // the next write starts a request
	responsesDue  atomic.Int32 // requests whose response is not complete
	bodyLeft      atomic.Int64 // zero in a head or a chunked body
	unread        bytes.Buffer
}

type span struct{ start, length int }

func (x *exchange) gotConn(info httptrace.GotConnInfo) {
	conn, ok := info.Conn.(*http1Conn)
	if x.http1.Store(conn); ok {
		conn.requestIsNext.Store(true)
		conn.headFor.Store(x)
	}
	if x.fitTarget != nil {
		x.fitTarget(info.Conn)
	}
}

// expectBody must be called before the body is read.
func (c *http1Conn) expectBody(response *http.Response) {
	switch {
	case response.Body == http.NoBody, len(response.TransferEncoding) > 0:
	case response.ContentLength > 0:
		c.bodyLeft.Store(response.ContentLength)
	default: // the body, or another protocol, lasts until the connection ends
		c.bodyLeft.Store(math.MaxInt64)
	}
}

func (x *exchange) putIdleConn(error) {
	if conn := x.http1.Load(); conn != nil {
		conn.responsesDue.Add(-1)
	}
}

// Read stops wherever a response may end, so that the transport buffers nothing
// beyond it. Bytes that no request has asked for end the connection.
func (c *http1Conn) Read(p []byte) (n int, err error) {
	left := c.bodyLeft.Load()
	if left > 0 {
		p = p[:min(int64(len(p)), left)]
		defer func() { c.bodyLeft.Add(-int64(n)) }()
	}
	if c.unread.Len() > 0 {
		if left == 0 {
			p = p[:throughEmptyLine(c.unread.Bytes()[:min(len(p), c.unread.Len())])]
		}
		n, _ = c.unread.Read(p)
	} else if n, err = c.Conn.Read(p); left == 0 {
		if end := throughEmptyLine(p[:n]); end < n {
			c.unread.Write(p[end:n])
			n, err = end, nil // the next read of the connection repeats an error
		}
	}
	if n > 0 && c.responsesDue.Load() == 0 {
		return 0, io.EOF
	}
	if x := c.headFor.Load(); x != nil && x.proxy.CountHead != nil {
		if err := x.proxy.CountHead(p[:n]); err != nil {
			return 0, err
		}
	}
	return n, err
}

// throughEmptyLine returns the length of data up to the end of the first line that
// may be empty.
func throughEmptyLine(data []byte) (n int) {
	for line := range bytes.Lines(data) {
		if n += len(line); len(line) <= len("\r\n") {
			break
		}
	}
	return n
}

func (c *http1Conn) Write(p []byte) (int, error) {
	if c.requestIsNext.Swap(false) {
		c.responsesDue.Add(1)
	}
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
