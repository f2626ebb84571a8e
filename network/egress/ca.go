package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"time"
)

// NewCA makes a certificate authority for [Options.CA], valid for ten years. Sandboxes
// must trust its Leaf. To keep it, store Leaf.Raw and the result of
// [x509.MarshalPKCS8PrivateKey] as PEM, and load them with [tls.X509KeyPair].
func NewCA() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("egress: new CA: %w", err)
	}
	now := time.Now()
	template := &x509.Certificate{
		// Some clients find a root by its name alone, so two CAs must not share one.
		Subject: pkix.Name{CommonName: "Sandbox egress gateway " + rand.Text()},
		// A guest's clock can be far behind, for example after a resume.
		NotBefore: now.AddDate(-1, 0, 0), NotAfter: now.AddDate(10, 0, 0),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:     true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, fmt.Errorf("egress: new CA: %w", err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, fmt.Errorf("egress: new CA: %w", err)
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, nil
}

// SetCA replaces [Options.CA] for new connections. Open connections continue. Have
// sandboxes trust the new CA first. After an error, the old CA stays in use.
func (g *Gateway) SetCA(ca *tls.Certificate) error {
	if g.options.CA == nil || ca == nil {
		return errors.New("egress: set CA: a CA can be replaced, but not added or removed; give one here and in Options.CA")
	}
	if err := g.inspector.SetCA(ca, g.options.Logger); err != nil {
		return fmt.Errorf("egress: Options.CA %w", err)
	}
	return nil
}
