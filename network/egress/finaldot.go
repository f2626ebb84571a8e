package egress

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"slices"
	"unsafe"
)

const (
	extensionServerName   = 0
	extensionPointFormats = 11
	extensionKeyShare     = 51
	extensionUnassigned   = 0xffee
)

// acceptFinalDot lets crypto/tls accept a ClientHello whose server name ends with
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
func acceptFinalDot(config *tls.Config, stream []byte) []byte {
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

// splitClientHello joins the records of a stream's first handshake message. It
// returns nil unless the message ends where a record ends.
func splitClientHello(stream []byte) (message, after []byte) {
	const handshakeRecord = 22
	for records := (tlsFields{stream}); ; {
		header, _ := records.fixed(3)
		body, ok := records.vector(2)
		if !ok || header == nil || header[0] != handshakeRecord || len(body.rest) == 0 {
			return nil, nil
		}
		message = append(message, body.rest...)
		if length, ok := (&tlsFields{message[1:]}).number(3); ok && len(message) == 4+length {
			return message, records.rest
		}
	}
}

type tlsExtension struct {
	offset int // of data, in the message
	data   []byte
}

// findExtensions returns the extensions that acceptFinalDot needs, or nil if the
// ClientHello is malformed or repeats one of them.
func findExtensions(hello []byte) map[int]tlsExtension {
	const headerVersionAndRandom = 4 + 2 + 32
	fields := tlsFields{hello}
	_, ok := fields.fixed(headerVersionAndRandom)
	for _, lengthSize := range [...]int{1, 2, 1} { // session ID, cipher suites, compression methods
		_, present := fields.vector(lengthSize)
		ok = ok && present
	}
	list, present := fields.vector(2)
	if !ok || !present || len(fields.rest) > 0 {
		return nil
	}
	found := map[int]tlsExtension{}
	for len(list.rest) > 0 {
		kind, _ := list.number(2)
		data, ok := list.vector(2)
		if _, repeated := found[kind]; !ok || repeated {
			return nil
		}
		if kind == extensionServerName || kind == extensionPointFormats || kind == extensionKeyShare {
			found[kind] = tlsExtension{len(hello) - len(list.rest) - len(data.rest), data.rest}
		}
	}
	return found
}

func keyShareGroups(extension []byte) (groups []tls.CurveID) {
	shares, _ := (&tlsFields{extension}).vector(2)
	for {
		group, _ := shares.number(2)
		if _, ok := shares.vector(2); !ok {
			return groups
		}
		groups = append(groups, tls.CurveID(group))
	}
}
