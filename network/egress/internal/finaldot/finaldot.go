//go:build !go1.27

package finaldot

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"slices"
	"unsafe"

	"golang.org/x/crypto/cryptobyte"
)

const (
	extensionServerName   = 0
	extensionPointFormats = 11
	extensionKeyShare     = 51
	extensionUnassigned   = 0xffee
)

// Accept lets crypto/tls accept a ClientHello whose server name ends with
// a dot, as Node sends for "https://example.org./". It returns the bytes to give
// the TLS server in place of stream, and adjusts config. It leaves any other
// ClientHello alone.
//
// crypto/tls refuses to parse such a name, and has no option for it. Removing the
// dot does not work, because both sides hash the ClientHello into their keys. But
// crypto/tls parses the message, then calls GetConfigForClient, and hashes it only
// after that. So it is given a message in which the name is relabeled as the
// ec_point_formats extension, and the callback puts the real bytes back.
//
// The callback reaches the message through ClientHelloInfo.SupportedPoints, which
// points into it. If a version of Go copies that field instead, the callback
// writes nothing, and the handshake fails as it would without this function.
func Accept(config *tls.Config, stream []byte) []byte {
	hello, after := splitClientHello(stream)
	extensions := findExtensions(hello)
	name := extensions[extensionServerName]
	// If nothing followed the name, the callback could not tell the message from a copy of the field.
	if !bytes.HasSuffix(name.data, []byte(".")) || len(name.data) > 256 || name.offset+len(name.data) == len(hello) {
		return stream
	}

	const extensionHeader = 4
	relabeled := slices.Clone(hello)
	if points, ok := extensions[extensionPointFormats]; ok {
		binary.BigEndian.PutUint16(relabeled[points.offset-extensionHeader:], extensionUnassigned)
	}
	binary.BigEndian.PutUint16(relabeled[name.offset-extensionHeader:], extensionPointFormats)
	relabeled[name.offset] = byte(len(name.data) - 1) // the list includes the name's type, 0, which means "uncompressed"
	listOffset := name.offset + 1

	// A HelloRetryRequest would bring a second ClientHello, and no second callback.
	config.CurvePreferences = keyShareGroups(extensions[extensionKeyShare].data)
	config.GetConfigForClient = func(info *tls.ClientHelloInfo) (*tls.Config, error) {
		list, tail := info.SupportedPoints, relabeled[listOffset:]
		if cap(list) < len(tail) || !bytes.Equal(list[:len(tail)], tail) {
			return nil, errors.New("cannot restore a server name with a final dot")
		}
		start := unsafe.Add(unsafe.Pointer(unsafe.SliceData(list)), -listOffset)
		copy(unsafe.Slice((*byte)(start), len(hello)), hello)
		return nil, nil
	}

	var records []byte
	for part := range slices.Chunk(relabeled, 1<<14) {
		records = append(records, stream[:3]...) // the record's type and version
		records = append(binary.BigEndian.AppendUint16(records, uint16(len(part))), part...)
	}
	return append(records, after...)
}

type tlsExtension struct {
	offset int // of data, in the message
	data   []byte
}

// splitClientHello joins the records of a stream's first handshake message. It
// returns nil unless the message ends where a record ends.
func splitClientHello(stream []byte) (message, after []byte) {
	const handshakeRecord = 22
	for records := cryptobyte.String(stream); ; {
		var kind uint8
		var body cryptobyte.String
		if !records.ReadUint8(&kind) || kind != handshakeRecord || !records.Skip(2) || !records.ReadUint16LengthPrefixed(&body) || body.Empty() {
			return nil, nil
		}
		message = append(message, body...)
		if rest := cryptobyte.String(message[1:]); rest.ReadUint24LengthPrefixed(&body) && rest.Empty() {
			return message, records
		}
	}
}

// findExtensions returns the extensions that Accept needs, or nil if the
// ClientHello is malformed or repeats one of them.
func findExtensions(hello []byte) map[uint16]tlsExtension {
	const headerVersionAndRandom = 4 + 2 + 32
	var session, ciphers, compression, list cryptobyte.String
	if fields := cryptobyte.String(hello); !fields.Skip(headerVersionAndRandom) || !fields.ReadUint8LengthPrefixed(&session) || !fields.ReadUint16LengthPrefixed(&ciphers) ||
		!fields.ReadUint8LengthPrefixed(&compression) || !fields.ReadUint16LengthPrefixed(&list) || !fields.Empty() {
		return nil
	}
	found := map[uint16]tlsExtension{}
	for !list.Empty() {
		var kind uint16
		var data cryptobyte.String
		ok := list.ReadUint16(&kind) && list.ReadUint16LengthPrefixed(&data)
		if _, repeated := found[kind]; !ok || repeated {
			return nil
		}
		if kind == extensionServerName || kind == extensionPointFormats || kind == extensionKeyShare {
			found[kind] = tlsExtension{len(hello) - len(list) - len(data), data}
		}
	}
	return found
}

func keyShareGroups(extension cryptobyte.String) (groups []tls.CurveID) {
	var shares, key cryptobyte.String
	var group uint16
	for extension.ReadUint16LengthPrefixed(&shares); shares.ReadUint16(&group) && shares.ReadUint16LengthPrefixed(&key); {
		groups = append(groups, tls.CurveID(group))
	}
	return groups
}
