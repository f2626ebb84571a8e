package egress_test

import (
	"crypto/tls"
	"encoding/binary"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// clientHello returns the first record that crypto/tls sends for a name.
func clientHello(t testing.TB, name string) []byte {
	t.Helper()
	client, server := net.Pipe()
	done := make(chan error)
	go func() { done <- tls.Client(client, &tls.Config{ServerName: name}).Handshake() }()
	record := make([]byte, 16<<10)
	n, err := server.Read(record)
	require.NoError(t, err)
	require.NoError(t, server.Close())
	<-done
	return record[:n]
}

// hello is a ClientHello in one record, with the name exactly as given.
func hello(name string) []byte { return records(helloMessage(nameExtension(name)), 1<<14) }

func request(host string) []byte { return []byte("GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n") }

func vector(parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(body))), body...)
}

func nameExtension(names ...string) []byte {
	var list []byte
	for _, name := range names {
		list = slices.Concat(list, []byte{0}, vector([]byte(name)))
	}
	return append([]byte{0, 0}, vector(vector(list))...)
}

func padding(size int) []byte { return append([]byte{0, 21}, vector(make([]byte, size))...) }

func helloMessage(extensions ...[]byte) []byte {
	const clientHello, noSession = 1, 0
	version, random, ciphers, noCompression := []byte{3, 3}, make([]byte, 32), vector([]byte{0x13, 1}), []byte{1, 0}
	return append([]byte{clientHello, 0}, vector(version, random, []byte{noSession}, ciphers, noCompression, vector(extensions...))...)
}

func records(message []byte, size int) (stream []byte) {
	for part := range slices.Chunk(message, size) {
		stream = slices.Concat(stream, []byte{22, 3, 1}, vector(part))
	}
	return stream
}
