package inspect

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"strings"
	"sync"

	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// This file finds where HTTP/1 messages begin and end, and does not rewrite them.
// net/http would, and it refuses targets such as "/100%" that a server may accept.

const maxHeaderBytes = 256 << 10

// httpStream is one direction of an HTTP/1 connection.
type httpStream struct {
	c    *connection
	from net.Conn
	to   net.Conn
	in   *bufio.Reader
	out  *bufio.Writer
	// early has the bytes that were read to find the hostname, and comes before from.
	early []byte
	// passesAll says to forward each line as it is read, even if it is malformed.
	passesAll bool
	// decrypted says that the guest's side counts its own bytes, and that none can be spliced.
	decrypted bool
	// dropTrailer, if set, reports which trailers to remove.
	dropTrailer func(name string) bool
	section     holding // for the last head or trailer
}

func (c *connection) newHTTPStream(to, from net.Conn, early []byte) *httpStream {
	s := &httpStream{c: c, from: from, to: to, early: early, section: holding{memory: c.Sandbox.Memory, free: freeHeadBytes}}
	s.in, s.out = bufio.NewReader(s), bufio.NewWriter(s)
	return s
}

// Read is for s.in. It flushes first, so no data waits while the read blocks.
func (s *httpStream) Read(p []byte) (int, error) {
	if len(s.early) > 0 {
		return readFrom(&s.early, p), nil
	}
	if err := s.out.Flush(); err != nil {
		return 0, err
	}
	return s.from.Read(p)
}

// readFrom moves the start of a connection's first bytes to p. It lets go of their memory
// at their end, because that is no longer counted.
func readFrom(first *[]byte, p []byte) int {
	n := copy(p, *first)
	if *first = (*first)[n:]; len(*first) == 0 {
		*first = nil
	}
	return n
}

// Write is for s.out.
func (s *httpStream) Write(p []byte) (int, error) {
	if !s.decrypted {
		s.c.Moved(len(p), s.to == s.c.Guest)
	}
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

// readLine returns a line, or with bufio.ErrBufferFull its next part. That is valid until the next read.
func (s *httpStream) readLine() ([]byte, error) {
	part, err := s.in.ReadSlice('\n')
	if s.passesAll {
		_, _ = s.out.Write(part) // the next flush reports a failure
	}
	return part, err
}

// readSection reads the head of a message, or its trailers, with the empty line
// that ends it.
func (s *httpStream) readSection() (string, error) {
	s.section.reset()
	section := make([]byte, 0, 512)
	for lineStart := 0; ; {
		part, err := s.readLine()
		switch section = append(section, part...); {
		case len(section) > maxHeaderBytes:
			return "", head.ErrTooLarge
		case s.section.takeHead(part) != nil:
			return "", errNoMemory
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case err != nil:
			return "", err
		}
		if line := section[lineStart:]; string(line) == "\r\n" || string(line) == "\n" {
			return string(section), nil
		}
		lineStart = len(section)
	}
}

// forward sends text that readLine has read, unless readLine has sent it.
func (s *httpStream) forward(text string) {
	if !s.passesAll {
		_, _ = s.out.WriteString(text)
	}
}

func (s *httpStream) copyBody(length int64) error {
	if length != head.Chunked {
		return s.copyBytes(length)
	}
	for {
		line, err := s.readChunkLine()
		if err != nil {
			return err
		}
		size, ok := head.ChunkSize(line)
		if !ok {
			return head.FramingError("a chunk's size is malformed")
		}
		s.forward(line)
		if size == 0 {
			return s.copyTrailers()
		}
		if err := s.copyBytes(size); err != nil {
			return err
		}
		if line, err = s.readChunkLine(); err != nil {
			return err
		} else if line != "\r\n" {
			return head.FramingError("a chunk is longer than its size")
		}
		s.forward(line)
	}
}

func (s *httpStream) readChunkLine() (string, error) {
	line, err := s.readLine()
	if errors.Is(err, bufio.ErrBufferFull) {
		return "", head.ErrTooLarge
	}
	return string(line), err
}

func (s *httpStream) copyTrailers() error {
	section, err := s.readSection()
	if err != nil {
		return err
	}
	if _, err := head.ParseFields(section); err != nil || strings.Count(section, "\n") != strings.Count(section, "\r\n") {
		return head.FramingError("a trailer is malformed")
	}
	if s.dropTrailer != nil {
		section = head.WithoutFields(section, s.dropTrailer)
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
	if !s.decrypted {
		return s.c.CopyN(s.to, s.from, n)
	}
	rest := &io.LimitedReader{R: s.in, N: n}
	if err := copyRecords(s.out, rest); err != nil || rest.N == 0 {
		return err
	}
	return io.EOF
}

// record has room for the most that one read of a TLS connection returns.
type record [16 << 10]byte

var records = sync.Pool{New: func() any { return new(record) }}

// copyRecords is io.Copy without the shortcuts of package bufio, which use its small buffer.
func copyRecords(to io.Writer, from io.Reader) error {
	buffer := records.Get().(*record)
	defer records.Put(buffer)
	for {
		n, err := from.Read(buffer[:])
		if _, err := to.Write(buffer[:n]); err != nil {
			return err
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}
