package httpdiff

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/textproto"
	"os"
	"strconv"
	"strings"
)

type http1 struct {
	in  *bufio.Reader
	out io.Writer
}

func (c *http1) write(m Message, method string) error {
	for _, interim := range m.Interim {
		if err := c.write(interim, method); err != nil {
			return err
		}
	}
	var b bytes.Buffer
	chunked := m.Header["Content-Length"] == nil
	if m.Status == 0 {
		chunked = chunked && !m.OneFrame
		fmt.Fprintf(&b, "%s %s HTTP/1.1\r\nHost: %s\r\n", m.Method, m.Target, m.Host)
	} else {
		chunked = chunked && hasBody(method, m.Status)
		fmt.Fprintf(&b, "HTTP/1.1 %d Status\r\n", m.Status)
	}
	_ = m.Header.Write(&b)
	if chunked {
		b.WriteString("Transfer-Encoding: chunked\r\n\r\n")
		_, _ = io.WriteString(httputil.NewChunkedWriter(&b), m.Body)
		if !m.Aborted {
			b.WriteString("0\r\n")
			_ = m.Trailer.Write(&b)
			b.WriteString("\r\n")
		}
	} else {
		b.WriteString("\r\n" + m.Body)
	}
	if _, err := c.out.Write(b.Bytes()); err != nil || !m.Aborted {
		return err
	}
	return io.ErrClosedPipe // makes the server close the connection
}

func (c *http1) read(method string) (m Message, err error) {
	text := textproto.NewReader(c.in)
	line, err := text.ReadLine()
	if err != nil {
		return m, err
	}
	words := strings.SplitN(line, " ", 3)
	header, err := text.ReadMIMEHeader()
	if err != nil || len(words) < 3 {
		return m, errors.Join(fmt.Errorf("bad message that starts with %q", line), err)
	}
	m.Header = http.Header(header)
	if method == "" {
		m.Method, m.Target, m.Host = words[0], words[1], header.Get("Host")
	} else if m.Status, _ = strconv.Atoi(words[1]); m.Status < 200 {
		final, err := c.read(method)
		final.Interim = append([]Message{m}, final.Interim...)
		return final, err
	}
	chunked := header.Get("Transfer-Encoding") == "chunked"
	header.Del("Host")
	header.Del("Transfer-Encoding")

	var body strings.Builder
	switch length, _ := strconv.ParseInt(header.Get("Content-Length"), 10, 64); {
	case method != "" && !hasBody(method, m.Status):
	case chunked:
		if _, err = io.Copy(&body, httputil.NewChunkedReader(c.in)); err == nil {
			header, err = text.ReadMIMEHeader()
			m.Trailer = http.Header(header)
		}
	case method != "" && header["Content-Length"] == nil:
		_, err = io.Copy(&body, c.in)
	default:
		_, err = io.CopyN(&body, c.in, length)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return m, err
	}
	m.Body, m.Aborted = body.String(), err != nil
	return m, nil
}
