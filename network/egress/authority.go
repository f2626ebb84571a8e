package egress

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	maxCachedCertificates = 1024
	certificateReuse      = time.Hour
	// clockSlack is how far a guest's clock may be off, as it is after a resume.
	clockSlack = 30 * 24 * time.Hour
)

// authority issues the certificates of names that have a header rule.
type authority struct {
	issuer  *x509.Certificate
	signer  crypto.Signer
	chain   [][]byte
	leafKey *ecdsa.PrivateKey

	mu    sync.Mutex
	cache map[string]cachedCertificate
}

type cachedCertificate struct {
	certificate *tls.Certificate
	staleAt     time.Time
}

// newAuthority's errors follow the words "Options.CA".
func newAuthority(ca *tls.Certificate) (*authority, error) {
	signer, ok := ca.PrivateKey.(crypto.Signer)
	if !ok || len(ca.Certificate) == 0 {
		return nil, errors.New("needs a certificate and its private key; load both with tls.LoadX509KeyPair")
	}
	issuer, err := x509.ParseCertificate(ca.Certificate[0])
	switch {
	case err != nil:
		return nil, fmt.Errorf("has a bad certificate: %w", err)
	case !issuer.IsCA || issuer.KeyUsage != 0 && issuer.KeyUsage&x509.KeyUsageCertSign == 0:
		return nil, fmt.Errorf("%q may not sign certificates; make one with basicConstraints CA:TRUE and keyUsage keyCertSign", issuer.Subject)
	case time.Now().After(issuer.NotAfter):
		return nil, fmt.Errorf("%q expired on %s; make a new one", issuer.Subject, issuer.NotAfter.Format(time.DateOnly))
	}
	a := &authority{issuer: issuer, signer: signer, chain: slices.Clone(ca.Certificate), cache: map[string]cachedCertificate{}}
	if a.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err == nil {
		_, err = a.issue("trial.invalid")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot sign; check that the key is the certificate's: %w", err)
	}
	return a, nil
}

func (a *authority) certificate(name string) (*tls.Certificate, error) {
	a.mu.Lock()
	cached := a.cache[name]
	a.mu.Unlock()
	if time.Now().Before(cached.staleAt) {
		return cached.certificate, nil
	}
	certificate, err := a.issue(name)
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for victim := range a.cache { // in random order
		if len(a.cache) < maxCachedCertificates {
			break
		}
		delete(a.cache, victim)
	}
	a.cache[name] = cachedCertificate{certificate, time.Now().Add(certificateReuse)}
	return certificate, nil
}

func (a *authority) issue(name string) (*tls.Certificate, error) {
	now := time.Now()
	template := &x509.Certificate{
		DNSNames:              []string{name},
		NotBefore:             now.Add(-clockSlack),
		NotAfter:              now.Add(clockSlack),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	template.Subject.Organization = []string{"Sandbox egress gateway"} // some clients refuse an empty subject
	leaf, err := x509.CreateCertificate(rand.Reader, template, a.issuer, a.leafKey.Public(), a.signer)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: append([][]byte{leaf}, a.chain...), PrivateKey: a.leafKey}, nil
}
