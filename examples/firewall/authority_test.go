package main

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheCAIsValidForAGuestWhoseClockIsBehind(t *testing.T) {
	ca, _, err := newAuthority()
	require.NoError(t, err)
	root, err := x509.ParseCertificate(ca.Certificate[0])
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(root)
	_, err = root.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: time.Now().AddDate(0, 0, -30)})
	require.NoError(t, err)
}
