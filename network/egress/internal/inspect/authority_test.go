package inspect

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns/internet"
)

func testAuthority(t *testing.T) (*authority, *tls.Certificate) {
	ca, _, err := internet.Certificate()
	require.NoError(t, err)
	a, err := newAuthority(&ca)
	require.NoError(t, err)
	return a, &ca
}

func TestTheCertificateCacheIsBounded(t *testing.T) {
	a, _ := testAuthority(t)
	for i := range maxCachedCertificates + 10 {
		_, err := a.certificate(fmt.Sprintf("n%d.test", i), ecdsaKey)
		require.NoError(t, err)
	}
	assert.Len(t, a.cache, maxCachedCertificates)
}

func TestACertificateIsReusedAndThenRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := testAuthority(t)
		get := func() *tls.Certificate {
			certificate, err := a.certificate("a.test", ecdsaKey)
			require.NoError(t, err)
			return certificate
		}
		first := get()
		assert.Same(t, first, get())
		time.Sleep(certificateReuse)
		assert.NotSame(t, first, get())

		leaf, err := x509.ParseCertificate(first.Certificate[0])
		require.NoError(t, err)
		assert.Equal(t, []string{"a.test"}, leaf.DNSNames)
		assert.False(t, leaf.IsCA)
	})
}

func TestACAThatCannotServeIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, ca := testAuthority(t)
		leaf, err := a.certificate("a.test", ecdsaKey)
		require.NoError(t, err)
		_, err = newAuthority(leaf)
		require.ErrorContains(t, err, "may not sign certificates")

		time.Sleep(time.Until(a.expiry) + time.Second)
		_, err = newAuthority(ca)
		require.ErrorContains(t, err, "expired on")
	})
}
