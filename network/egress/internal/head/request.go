package head

import (
	"bytes"
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/network"
)

// The errors of [Buffer.RequestHead], besides ErrTooLarge.
var (
	ErrNotHTTP    = errors.New("the stream is not HTTP/1")
	ErrUnfinished = errors.New("the request's headers did not end")
)

// RequestHead reads the head of the first request. end is where it ends in Data.
func (b *Buffer) RequestHead() (head string, end int, err error) {
	for b.Need(end+1) && IsLineEnd(b.Data[end]) { // RFC 9112, section 2.2
		end++
	}
	start := end
	// A binary protocol may never send a line break.
	if start < len(b.Data) && !httpguts.IsTokenRune(rune(b.Data[start])) {
		return "", 0, ErrNotHTTP
	}
	lineStart := start
	for b.Need(end + 1) {
		length := bytes.IndexByte(b.Data[end:], '\n')
		if length < 0 {
			end = len(b.Data)
			continue
		}
		end += length + 1
		switch line := b.Data[lineStart:end]; {
		case lineStart == start && !bytes.Contains(line, []byte(" HTTP/1.")):
			return "", 0, ErrNotHTTP
		case string(line) == "\r\n" || string(line) == "\n":
			return string(b.Data[start:end]), end, nil
		}
		lineStart = end
	}
	if len(b.Data) == MaxBytes {
		return "", 0, ErrTooLarge
	}
	return "", 0, ErrUnfinished
}

// Request is the head of an HTTP/1 request.
type Request struct {
	Method, Target, Version string
	Header                  http.Header
	// Host is in normal form, and empty unless the request names exactly one.
	Host string
	// Port is that of the Host, if the request gives one.
	Port string
	// Path is as the guest wrote it, without the query.
	Path string
	// Length is that of the body: a number of bytes, Chunked or Unstated.
	Length int64

	fields string
}

// ParseRequest parses a head that ends with an empty line. With a [FramingError], the
// result still has what could be read, but the request must not be forwarded.
//
// It does not use http.ReadRequest, which refuses paths such as "/100%" that some
// servers accept, and repairs requests that servers could read in two ways.
func ParseRequest(head string) (Request, error) {
	var r Request
	line, fields, _ := strings.Cut(head, "\n")
	method, rest, _ := strings.Cut(TrimLineEnd(line), " ")
	r.Method, r.fields = method, fields
	r.Target, r.Version, _ = strings.Cut(rest, " ")
	var fieldsErr, lengthErr error
	r.Header, fieldsErr = ParseFields(fields)
	r.Length, lengthErr = BodyLength(r.Header, r.Version)
	r.findHostAndPath()

	isControl := func(r rune) bool { return r < ' ' || r == 0x7f }
	switch crlf := strings.Count(head, "\r\n"); {
	case crlf > 0 && crlf != strings.Count(head, "\n"):
		return r, FramingError("some lines end with CRLF and others with LF")
	case !httpguts.ValidHeaderFieldName(method) || r.Target == "" || strings.ContainsFunc(r.Target, isControl) || r.Version != "HTTP/1.1" && r.Version != "HTTP/1.0":
		return r, FramingError("the request line is not HTTP/1.0 or HTTP/1.1")
	}
	return r, cmp.Or(fieldsErr, checkConnectionOptions(r.Header), lengthErr)
}

// OriginForm returns the target without the scheme and host of an absolute URL.
func (r *Request) OriginForm() string {
	if r.Target[0] == '/' || r.Target == "*" {
		return r.Target
	}
	path := "/" + strings.TrimPrefix(r.Path, "/")
	if i := strings.IndexByte(r.Target, '?'); i >= 0 {
		return path + r.Target[i:]
	}
	return path
}

func (r *Request) findHostAndPath() {
	r.Path, _, _ = strings.Cut(r.Target, "?")
	if hosts := r.Header["Host"]; len(hosts) == 1 {
		if r.Host = network.NormalizeHost(hosts[0]); strings.Contains(hosts[0], ":") {
			_, r.Port, _ = net.SplitHostPort(hosts[0])
		}
	}
	if strings.HasPrefix(r.Target, "/") || r.Target == "*" {
		return
	}
	// The target is an absolute URL. A server prefers its host to the header.
	if absolute, err := url.Parse(r.Target); err == nil && network.NormalizeHost(absolute.Host) == r.Host {
		r.Path, r.Port = pathOfURL(r.Path), cmp.Or(absolute.Port(), r.Port)
	} else {
		r.Host = ""
	}
}

// checkConnectionOptions refuses a request that a proxy would change in meaning,
// because a proxy removes the headers that Connection names.
func checkConnectionOptions(header http.Header) error {
	for _, name := range [...]string{"Host", "Content-Length", "Transfer-Encoding"} {
		if httpguts.HeaderValuesContainsToken(header["Connection"], name) {
			return FramingError("Connection must not name " + name)
		}
	}
	return nil
}

// pathOfURL returns all that follows the host, as it is written. Package url would
// drop a fragment, which some servers read as a part of the path.
func pathOfURL(absolute string) string {
	_, rest, _ := strings.Cut(absolute, "//")
	if start := strings.IndexAny(rest, "/#"); start >= 0 {
		return rest[start:]
	}
	return "/"
}
