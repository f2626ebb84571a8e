package egress

import (
	"bufio"
	"encoding/binary"
	"io"
	"net/textproto"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/network"
)

const (
	maxFirstBytes  = 64 << 10
	firstReadBytes = 2 << 10 // holds a hello with a post-quantum key share
)

// firstBytes finds the hostname at the start of a stream. It keeps every byte that
// it reads, so that the caller can forward them unchanged.
type firstBytes struct {
	source io.Reader
	data   []byte
	offset int // of Read
}

// need reads until data has n bytes, and reports whether that succeeded.
func (b *firstBytes) need(n int) bool {
	if n > maxFirstBytes {
		return false
	}
	for len(b.data) < n {
		if len(b.data) == cap(b.data) {
			b.data = slices.Grow(b.data, max(len(b.data), firstReadBytes))
		}
		read, err := b.source.Read(b.data[len(b.data):min(cap(b.data), maxFirstBytes)])
		b.data = b.data[:len(b.data)+read]
		if err != nil {
			break
		}
	}
	return len(b.data) >= n
}

func (b *firstBytes) Read(p []byte) (int, error) {
	if !b.need(b.offset + 1) {
		return 0, io.ErrUnexpectedEOF
	}
	n := copy(p, b.data[b.offset:])
	b.offset += n
	return n, nil
}

// httpHost returns the host of the first request, and whether the stream is HTTP.
// It does not use http.ReadRequest, which refuses paths such as "/100%" that some
// servers accept. The host is empty if the request names two different hosts.
func (b *firstBytes) httpHost() (host string, isHTTP bool) {
	// A binary protocol may never send a line break.
	if !b.need(1) || !httpguts.IsTokenRune(rune(b.data[0])) {
		return "", false
	}
	head := textproto.NewReader(bufio.NewReaderSize(b, 512))
	line, _ := head.ReadLine()
	words := strings.SplitN(line, " ", 3)
	if len(words) < 3 || !strings.HasPrefix(words[2], "HTTP/1.") {
		return "", false
	}
	header, err := head.ReadMIMEHeader()
	if err != nil || len(header["Host"]) != 1 {
		return "", true
	}
	host = header["Host"][0]
	if target := words[1]; !strings.HasPrefix(target, "/") && target != "*" {
		// The target is an absolute URL. A server prefers its host to the header.
		if absolute, err := url.Parse(target); err != nil || network.NormalizeHost(absolute.Host) != network.NormalizeHost(host) {
			return "", true
		}
	}
	return host, true
}

const handshakeRecord = 22

func (b *firstBytes) beginsTLS() bool { return b.need(1) && b.data[0] == handshakeRecord }

// serverName returns the name in a TLS ClientHello, which may span any number of
// records. It does not use crypto/tls, which refuses a name with a final dot.
func (b *firstBytes) serverName() string {
	name, _ := b.helloName()
	return name
}

// helloName is serverName, and also reports whether there is a whole ClientHello
// that has either one valid name or none.
func (b *firstBytes) helloName() (name string, ok bool) {
	const clientHello, recordHeader, messageHeader = 1, 5, 4
	var message []byte
	for start := 0; b.need(start+1) && b.data[start] == handshakeRecord && b.need(start+recordHeader); {
		body := start + recordHeader
		end := body + int(binary.BigEndian.Uint16(b.data[body-2:]))
		if end == body || !b.need(end) {
			break
		}
		if start == 0 {
			message = b.data[body:end:end] // most hellos are one record, and need no copy
		} else {
			message = append(message, b.data[body:end]...)
		}
		if message[0] != clientHello {
			break
		}
		if hello, ok := (&tlsFields{message[1:]}).vector(messageHeader - 1); ok {
			return hello.serverName()
		}
		start = end
	}
	return "", false
}

// tlsFields is what is left to read of a TLS structure.
type tlsFields struct{ rest []byte }

func (f *tlsFields) fixed(size int) ([]byte, bool) {
	if len(f.rest) < size {
		return nil, false
	}
	field := f.rest[:size]
	f.rest = f.rest[size:]
	return field, true
}

func (f *tlsFields) number(size int) (int, bool) {
	field, ok := f.fixed(size)
	n := 0
	for _, digit := range field {
		n = n<<8 | int(digit)
	}
	return n, ok
}

// vector reads a field that begins with its length.
func (f *tlsFields) vector(lengthSize int) (tlsFields, bool) {
	length, hasLength := f.number(lengthSize)
	field, hasField := f.fixed(length)
	return tlsFields{field}, hasLength && hasField
}

// serverName returns false for a hello with two names, since the server might read
// the other one.
func (f *tlsFields) serverName() (string, bool) {
	const versionAndRandom, serverNameExtension, hostName = 2 + 32, 0, 0
	_, hasRandom := f.fixed(versionAndRandom)
	_, hasSession := f.vector(1)
	_, hasCiphers := f.vector(2)
	_, hasCompression := f.vector(1)
	extensions, hasExtensions := f.vector(2)
	if !hasRandom || !hasSession || !hasCiphers || !hasCompression || !hasExtensions {
		return "", false
	}
	var found []byte
	for len(extensions.rest) > 0 {
		kind, _ := extensions.number(2)
		extension, ok := extensions.vector(2)
		if !ok {
			return "", false
		}
		if kind != serverNameExtension {
			continue
		}
		names, _ := extension.vector(2)
		nameKind, _ := names.number(1)
		name, _ := names.vector(2)
		if found != nil || nameKind != hostName || len(name.rest) == 0 || len(names.rest)+len(extension.rest) > 0 {
			return "", false
		}
		found = name.rest
	}
	// NormalizeHost would drop a port and map Unicode, where a server would not.
	if slices.ContainsFunc(found, func(c byte) bool { return c == ':' || c >= 0x80 }) {
		return "", false
	}
	return string(found), true
}
