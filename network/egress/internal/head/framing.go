package head

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// FramingError describes a message whose end a server could see elsewhere than
// the gateway does. That would let a guest hide a request from the gateway.
type FramingError string

func (e FramingError) Error() string { return string(e) }

// ErrTooLarge is the error for a head that is over its limit.
const ErrTooLarge = FramingError("the headers are too large")

// Lengths of a body, other than a number of bytes.
const (
	Chunked  = -1
	Unstated = -2
)

// ParseFields returns the well-formed fields, and an error if there are others.
func ParseFields(section string) (header http.Header, err error) {
	header = http.Header{}
	for line := range strings.Lines(section) {
		line = TrimLineEnd(line)
		name, value, found := strings.Cut(line, ":")
		if found && httpguts.ValidHeaderFieldName(name) && !strings.ContainsAny(value, "\r\x00") {
			header.Add(name, strings.Trim(value, " \t"))
		} else if line != "" {
			err = FramingError("a header line is malformed or folded")
		}
	}
	return header, err
}

// WithoutFields removes the lines of a section whose canonical names match.
func WithoutFields(section string, matches func(name string) bool) string {
	var kept strings.Builder
	for line := range strings.Lines(section) {
		if name, _, _ := strings.Cut(line, ":"); !matches(http.CanonicalHeaderKey(name)) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

// Named matches some canonical names, for [WithoutFields].
func Named(names ...string) func(name string) bool {
	return func(name string) bool { return slices.Contains(names, name) }
}

// IsLineEnd reports whether c is CR or LF.
func IsLineEnd(c byte) bool { return c == '\r' || c == '\n' }

// TrimLineEnd removes a final LF or CRLF.
func TrimLineEnd(line string) string { return strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r") }

// BodyLength returns the length that a message states for its body.
func BodyLength(header http.Header, version string) (int64, error) {
	codings, lengths := header["Transfer-Encoding"], header["Content-Length"]
	switch {
	case codings != nil && lengths != nil:
		return 0, FramingError("send Content-Length or Transfer-Encoding, not both")
	case codings != nil && (version == "HTTP/1.0" || len(codings) > 1 || strings.ToLower(codings[0]) != "chunked"):
		return 0, FramingError(`Transfer-Encoding must be "chunked", in HTTP/1.1`)
	case codings != nil:
		return Chunked, nil
	case lengths == nil:
		return Unstated, nil
	}
	length, err := strconv.ParseUint(lengths[0], 10, 63)
	if err != nil || slices.ContainsFunc(lengths, func(other string) bool { return other != lengths[0] }) {
		return 0, FramingError("Content-Length must be one number")
	}
	return int64(length), nil
}

// ChunkSize parses the line that begins a chunk.
func ChunkSize(line string) (size int64, ok bool) {
	line, ok = strings.CutSuffix(line, "\r\n")
	digits, extensions, _ := strings.Cut(line, ";")
	n, err := strconv.ParseUint(strings.TrimRight(digits, " \t"), 16, 63)
	// Some servers read past the end of the line to find a closing quote.
	return int64(n), ok && err == nil && !strings.ContainsAny(extensions, "\r\\") && strings.Count(extensions, `"`)%2 == 0
}
