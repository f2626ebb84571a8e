package inspect

import (
	"bufio"
	"bytes"
	"errors"
	"net"
	"strings"

	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// This file finds where HTTP/1 messages begin and end, and does not rewrite them.
// net/http would, and it refuses targets such as "/100%" that a server may accept.

// httpStream is one direction of a plain HTTP connection.
type httpStream struct {
	c    *connection
	from net.Conn
	to   net.Conn
	in   *bufio.Reader
	out  *bufio.Writer
	// early has the bytes that were read to find the hostname, and comes before from.
	early []byte
	// isResponse says to forward a line even if it is malformed.
	isResponse bool
}

func (c *connection) newHTTPStream(to, from net.Conn, early []byte) *httpStream {
	s := &httpStream{c: c, from: from, to: to, early: early, isResponse: to == c.Guest}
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
	s.c.Moved(len(p), s.isResponse)
	if relay.Send(s.to, p) != nil {
		return 0, relay.ErrReceiverGone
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

// appendLine reads one line onto the end of section.
func (s *httpStream) appendLine(section []byte) ([]byte, error) {
	for {
		part, err := s.in.ReadSlice('\n')
		if s.isResponse {
			_, _ = s.out.Write(part) // the next flush reports a failure
		}
		if section = append(section, part...); len(section) > maxHeaderBytes {
			return nil, head.ErrTooLarge
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return section, err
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
	if !s.isResponse {
		_, _ = s.out.WriteString(text)
	}
}

func (s *httpStream) copyBody(length int64) error {
	if length != head.Chunked {
		return s.copyBytes(length)
	}
	for {
		line, err := s.appendLine(nil)
		if err != nil {
			return err
		}
		size, ok := head.ChunkSize(string(line))
		if !ok {
			return head.FramingError("a chunk's size is malformed")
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
			return head.FramingError("a chunk is longer than its size")
		}
		s.forward("\r\n")
	}
}

func (s *httpStream) copyTrailers() error {
	section, err := s.readSection()
	if err != nil {
		return err
	}
	if _, err := head.ParseFields(section); err != nil || strings.Count(section, "\n") != strings.Count(section, "\r\n") {
		return head.FramingError("a trailer is malformed")
	}
	s.forward(section)
	return nil
}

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
	return s.c.CopyN(s.to, s.from, n)
}
