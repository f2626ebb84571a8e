package egress_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
)

func TestACAThatExpiresIsReportedAndCanBeReplaced(t *testing.T) {
	const day = 24 * time.Hour
	synctest.Test(t, func(t *testing.T) {
		ca, err := egress.NewCA()
		require.NoError(t, err)
		var log bytes.Buffer
		var events record[egress.Event]
		w := newMemoryWorld(t, with(only(svc), rule(svc, secret)), func(o *egress.Options) {
			o.CA, o.Logger, o.OnDecision = ca, slog.New(slog.NewTextHandler(&log, nil)), events.add
		})
		w.serve(svcIP+":443", func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
		handshake := func() error {
			defer synctest.Wait()
			roots, conn := x509.NewCertPool(), w.dial(svcIP+":443")
			defer conn.Close()
			roots.AddCert(ca.Leaf)
			return tls.Client(conn, &tls.Config{ServerName: svc, RootCAs: roots}).Handshake()
		}
		require.NoError(t, handshake())
		assert.Empty(t, log.String())

		time.Sleep(time.Until(ca.Leaf.NotAfter) - 29*day)
		require.NoError(t, handshake())
		require.NoError(t, handshake())
		assert.Equal(t, 1, strings.Count(log.String(), "the CA expires soon"))

		time.Sleep(30 * day)
		require.Error(t, handshake())
		assert.Contains(t, log.String(), "the CA has expired")
		require.Len(t, events.all(), 4)
		assert.Equal(t, connlog.ReasonCertificate, events.all()[3].Failure)

		ca, err = egress.NewCA()
		require.NoError(t, err)
		require.NoError(t, w.SetCA(ca))
		require.NoError(t, handshake())
	})
}
