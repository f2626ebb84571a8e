package egress_test

import (
	"crypto/tls"
	"net"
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
