package egress

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// This file finds where HTTP/1 messages begin and end, and does not rewrite them.
// net/http would, and it refuses targets such as "/100%" that a server may accept.

// framingError describes a message whose end a server could see elsewhere than
// the gateway does. That would let a guest hide a request from the gateway.
type framingError string

func (e framingError) Error() string { return string(e) }

const errHeadTooLarge = framingError("the headers are too large")

// httpStream is one direction of a plain HTTP connection.
type httpStream struct {
	c    *connection
	from net.Conn
	to   net.Conn
	in   *bufio.Reader
	out  *bufio.Writer
	// early has the bytes that were read to find the hostname, and comes before from.
	early []byte
	// fromServer says to forward a line even if it is malformed.
	fromServer bool
}

func (c *connection) newHTTPStream(to, from net.Conn, early []byte) *httpStream {
	s := &httpStream{c: c, from: from, to: to, early: early, fromServer: to == c.guest}
	s.in, s.out = bufio.NewReader(s), bufio.NewWriter(s)
	return s
}

// Read is for s.in. It flushes first, so no data waits while the read blocks.
func (s *httpStream) Read(p []byte) (n int, err error) {
	if len(s.early) > 0 {
		n = copy(p, s.early)
		s.early = s.early[n:]
		return n, nil
	}
	if err := s.out.Flush(); err != nil {
		return 0, err
	}
	return s.from.Read(p)
}

// Write is for s.out.
func (s *httpStream) Write(p []byte) (int, error) {
	s.c.watchdog.moved.Store(true)
	if send(s.to, p) != nil {
		return 0, errReceiverGone
	}
	return len(p), nil
}

// unread removes and returns the bytes that have been read but not parsed.
func (s *httpStream) unread() []byte {
	buffered, _ := s.in.Peek(s.in.Buffered())
	all := append(bytes.Clone(buffered), s.early...)
	s.in.Reset(s)
	s.early = nil
	return all
}

// appendLine reads one line onto the end of head.
func (s *httpStream) appendLine(head []byte) ([]byte, error) {
	for {
		part, err := s.in.ReadSlice('\n')
		if s.fromServer {
			_, _ = s.out.Write(part) // the next flush reports a failure
		}
		if head = append(head, part...); len(head) > maxHeaderBytes {
			return nil, errHeadTooLarge
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return head, err
		}
	}
}

// readSection reads the head of a message, or its trailers, with the empty line
// that ends it.
func (s *httpStream) readSection() (string, error) {
	for section := make([]byte, 0, 512); ; {
		start := len(section)
		var err error
		if section, err = s.appendLine(section); err != nil {
			return "", err
		}
		if line := string(section[start:]); line == "\r\n" || line == "\n" {
			return string(section), nil
		}
	}
}

// forward sends text that appendLine has read, unless appendLine has sent it.
func (s *httpStream) forward(text string) {
	if !s.fromServer {
		_, _ = s.out.WriteString(text)
	}
}

// parseFields returns the well-formed fields, and an error if there are others.
func parseFields(section string) (header http.Header, err error) {
	header = http.Header{}
	for line := range strings.Lines(section) {
		line = trimLineEnd(line)
		name, value, found := strings.Cut(line, ":")
		if found && httpguts.ValidHeaderFieldName(name) && !strings.ContainsAny(value, "\r\x00") {
			header.Add(name, strings.Trim(value, " \t"))
		} else if line != "" {
			err = framingError("a header line is malformed or folded")
		}
	}
	return header, err
}

func isLineEnd(c byte) bool { return c == '\r' || c == '\n' }

func trimLineEnd(line string) string { return strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r") }

// Lengths of a body, other than a number of bytes.
const (
	chunkedLength  = -1
	unstatedLength = -2
)

func bodyLength(header http.Header, version string) (int64, error) {
	codings, lengths := header["Transfer-Encoding"], header["Content-Length"]
	switch {
	case codings != nil && lengths != nil:
		return 0, framingError("send Content-Length or Transfer-Encoding, not both")
	case codings != nil && (version == "HTTP/1.0" || len(codings) > 1 || strings.ToLower(codings[0]) != "chunked"):
		return 0, framingError(`Transfer-Encoding must be "chunked", in HTTP/1.1`)
	case codings != nil:
		return chunkedLength, nil
	case lengths == nil:
		return unstatedLength, nil
	}
	length, err := strconv.ParseUint(lengths[0], 10, 63)
	if err != nil || slices.ContainsFunc(lengths, func(other string) bool { return other != lengths[0] }) {
		return 0, framingError("Content-Length must be one number")
	}
	return int64(length), nil
}

func (s *httpStream) copyBody(length int64) error {
	if length != chunkedLength {
		return s.copyBytes(length)
	}
	for {
		line, err := s.appendLine(nil)
		if err != nil {
			return err
		}
		size, ok := chunkSize(string(line))
		if !ok {
			return framingError("a chunk's size is malformed")
		}
		s.forward(string(line))
		if size == 0 {
			return s.copyTrailers()
		}
		if err := s.copyBytes(size); err != nil {
			return err
		}
		if line, err = s.appendLine(line[:0]); err != nil {
			return err
		} else if string(line) != "\r\n" {
			return framingError("a chunk is longer than its size")
		}
		s.forward("\r\n")
	}
}

func chunkSize(line string) (size int64, ok bool) {
	line, ok = strings.CutSuffix(line, "\r\n")
	digits, extensions, _ := strings.Cut(line, ";")
	n, err := strconv.ParseUint(strings.TrimRight(digits, " \t"), 16, 63)
	// Some servers read past the end of the line to find a closing quote.
	return int64(n), ok && err == nil && !strings.ContainsAny(extensions, "\r\\") && strings.Count(extensions, `"`)%2 == 0
}

func (s *httpStream) copyTrailers() error {
	section, err := s.readSection()
	if err != nil {
		return err
	}
	if _, err := parseFields(section); err != nil || strings.Count(section, "\n") != strings.Count(section, "\r\n") {
		return framingError("a trailer is malformed")
	}
	s.forward(section)
	return nil
}

// spliceMinBytes is the size from which a body is worth a kernel pipe.
const spliceMinBytes = 256 << 10

func (s *httpStream) copyBytes(n int64) error {
	for n > 0 && (s.in.Buffered()+len(s.early) > 0 || n < int64(s.in.Size())) {
		if _, err := s.in.Peek(1); err != nil {
			return err
		}
		part, _ := s.in.Peek(int(min(n, int64(s.in.Buffered()))))
		if _, err := s.out.Write(part); err != nil {
			return err
		}
		_, _ = s.in.Discard(len(part))
		n -= int64(len(part))
	}
	if n <= 0 {
		return nil
	}
	if err := s.out.Flush(); err != nil {
		return err
	}
	buffer := s.c.gateway.buffers.Get()
	defer s.c.gateway.buffers.Put(buffer)
	var to io.Writer = s
	// Only a download is spliced. A splice does not say which side failed, and a
	// server that stops reading an upload may still have a response to deliver.
	if s.fromServer && n >= spliceMinBytes && !s.c.watchdog.idleLimited.Load() && s.c.sandbox.pipes.take() {
		defer s.c.sandbox.pipes.give()
		to = s.to
	}
	copied, err := io.CopyBuffer(to, io.LimitReader(s.from, n), buffer)
	if err == nil && copied < n {
		return io.EOF
	}
	return err
}
