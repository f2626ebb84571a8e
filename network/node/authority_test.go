package node_test

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network/egress"
)

// newCA also returns the certificate as PEM.
func newCA(t testing.TB, notAfter time.Time) (*tls.Certificate, []byte) {
	ca, err := egress.NewCA()
	require.NoError(t, err)
	template := *ca.Leaf
	template.NotAfter = notAfter
	der, err := x509.CreateCertificate(rand.Reader, &template, &template, ca.PrivateKey.(crypto.Signer).Public(), ca.PrivateKey)
	require.NoError(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: ca.PrivateKey}, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func TestGuestsGetTheNextCABeforeItSigns(t *testing.T) {
	m, expiry := newMachine(t), time.Now().AddDate(2, 0, 0)
	old := m.saveCA(expiry)
	guest := m.start().guest(0, withKey(allowOnly(apiName), "hunter2"))
	require.Equal(t, old, m.CACert())

	require.NoError(t, m.RenewCA(expiry.AddDate(0, -6, 0)))
	both := m.CACert()
	next := bytes.TrimPrefix(both, old)
	require.NotEmpty(t, next)
	require.Equal(t, both, m.start().CACert())
	require.Equal(t, "key=hunter2", m.curl(guest, old))

	require.NoError(t, m.RenewCA(expiry.Add(-time.Hour)))
	require.Equal(t, next, m.CACert())
	require.Equal(t, "key=hunter2", m.curl(guest, next))
}

func TestHostReplacesItsOwnCAWithNoRestart(t *testing.T) {
	m := newMachine(t)
	first, firstPEM := newCA(t, time.Now().AddDate(0, 1, 0))
	second, secondPEM := newCA(t, time.Now().AddDate(0, 2, 0))
	m.options.Gateway.CA = first
	guest := m.start().guest(0, withKey(allowOnly(apiName), "hunter2"))
	require.NoError(t, m.RenewCA(time.Now()))
	require.Error(t, m.SetCA(&tls.Certificate{}))
	require.Equal(t, firstPEM, m.CACert())
	require.Equal(t, "key=hunter2", m.curl(guest, firstPEM))

	require.NoError(t, m.SetCA(second))
	require.Equal(t, secondPEM, m.CACert())
	require.Equal(t, "key=hunter2", m.curl(guest, secondPEM))
	require.NoFileExists(t, m.stateFile("ca.json"))
}
