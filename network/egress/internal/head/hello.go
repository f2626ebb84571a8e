package head

import (
	"encoding/binary"
	"slices"

	"golang.org/x/crypto/cryptobyte"
)

// HandshakeRecord is the first byte of a TLS stream.
const HandshakeRecord = 22

// Hello is what the gateway reads of a TLS ClientHello.
type Hello struct {
	// Name is the server name as it was sent, or "".
	Name string
	// ECH says that Name may only be the outer name of an Encrypted Client Hello. It may
	// also be the real one, since browsers send a dummy of that extension.
	ECH bool
}

// BeginsTLS reports whether the stream begins as a TLS handshake does.
func (b *Buffer) BeginsTLS() bool { return b.Need(1) && b.Data[0] == HandshakeRecord }

// Hello reads a ClientHello, which may span any number of records. It fails unless
// there is a whole one, with one valid name or none. It does not use crypto/tls, which
// refuses a name with a final dot.
func (b *Buffer) Hello() (Hello, bool) {
	const clientHello, recordHeader = 1, 5
	var message []byte
	for start := 0; b.Need(start+1) && b.Data[start] == HandshakeRecord && b.Need(start+recordHeader); {
		body := start + recordHeader
		end := body + int(binary.BigEndian.Uint16(b.Data[body-2:]))
		if end == body || !b.Need(end) {
			break
		}
		if start == 0 {
			message = b.Data[body:end:end] // most hellos are one record, and need no copy
		} else {
			message = append(message, b.Data[body:end]...)
		}
		if message[0] != clientHello {
			break
		}
		var hello cryptobyte.String
		if rest := cryptobyte.String(message[1:]); rest.ReadUint24LengthPrefixed(&hello) {
			return parseHello(hello)
		}
		start = end
	}
	return Hello{}, false
}

// parseHello fails for a hello with two names, since the server might read the other one.
func parseHello(fields cryptobyte.String) (hello Hello, ok bool) {
	const versionAndRandom, serverName, encryptedClientHello, hostName = 2 + 32, 0, 0xfe0d, 0
	var session, ciphers, compression, extensions, name cryptobyte.String
	if !fields.Skip(versionAndRandom) || !fields.ReadUint8LengthPrefixed(&session) || !fields.ReadUint16LengthPrefixed(&ciphers) ||
		!fields.ReadUint8LengthPrefixed(&compression) || !fields.ReadUint16LengthPrefixed(&extensions) {
		return Hello{}, false
	}
	for !extensions.Empty() {
		var kind uint16
		var extension, names cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&extension) {
			return Hello{}, false
		}
		if hello.ECH = hello.ECH || kind == encryptedClientHello; kind != serverName {
			continue
		}
		var nameKind uint8
		if name != nil || !extension.ReadUint16LengthPrefixed(&names) || !names.ReadUint8(&nameKind) || nameKind != hostName ||
			!names.ReadUint16LengthPrefixed(&name) || name.Empty() || !names.Empty() || !extension.Empty() {
			return Hello{}, false
		}
	}
	// NormalizeHost would drop a port and map Unicode, where a server would not.
	if slices.ContainsFunc(name, func(c byte) bool { return c == ':' || c >= 0x80 }) {
		return Hello{}, false
	}
	hello.Name = string(name)
	return hello, true
}
