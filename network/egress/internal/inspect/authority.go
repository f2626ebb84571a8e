package inspect

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"
)

const (
	maxCachedCertificates = 1024
	certificateReuse      = time.Hour
	// expiryNotice is how long before the CA expires the warnings begin.
	expiryNotice = 30 * 24 * time.Hour
	// clockSlack is how far a guest's clock may be wrong, for example after a resume.
	clockSlack = 30 * 24 * time.Hour
)

// authority issues the certificates of names that have a header rule.
type authority struct {
	issuer *x509.Certificate
	signer crypto.Signer
	chain  [][]byte
	expiry time.Time // the earliest in the chain
	// All certificates of one type share a key, which is made when first needed.
	leafKeys map[keyType]func() (crypto.Signer, error)

	mu       sync.Mutex
	cache    map[certificateID]cachedCertificate
	warnedAt time.Time
}

type keyType int

const (
	ecdsaKey keyType = iota
	rsaKey
)

type certificateID struct {
	name string
	key  keyType
}

type cachedCertificate struct {
	certificate *tls.Certificate
	staleAt     time.Time
}

// newAuthority returns errors that complete a sentence starting with "Options.CA".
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
	a := &authority{issuer: issuer, signer: signer, chain: slices.Clone(ca.Certificate), cache: map[certificateID]cachedCertificate{}}
	a.expiry = issuer.NotAfter
	for _, der := range a.chain[1:] {
		if parent, err := x509.ParseCertificate(der); err == nil && parent.NotAfter.Before(a.expiry) {
			a.expiry = parent.NotAfter
		}
	}
	a.leafKeys = map[keyType]func() (crypto.Signer, error){
		ecdsaKey: sync.OnceValues(func() (crypto.Signer, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }),
		rsaKey:   sync.OnceValues(func() (crypto.Signer, error) { return rsa.GenerateKey(rand.Reader, 2048) }),
	}
	if _, err := a.issue(certificateID{"trial.invalid", ecdsaKey}); err != nil {
		return nil, fmt.Errorf("cannot sign; check that the key is the certificate's: %w", err)
	}
	return a, nil
}

// warn logs each property of the CA that makes some clients refuse its
// certificates. Python 3.13 and "openssl verify -x509_strict" check them all.
func (a *authority) warn(logger *slog.Logger) {
	ca := a.issuer
	check := func(failed bool, problem, fix string) {
		if failed {
			logger.Warn("egress: Options.CA "+problem+", so clients such as Python 3.13 refuse its certificates; "+fix, "subject", ca.Subject.String())
		}
	}
	criticalConstraints := slices.ContainsFunc(ca.Extensions, func(e pkix.Extension) bool {
		return e.Critical && e.Id.Equal(asn1.ObjectIdentifier{2, 5, 29, 19})
	})
	signsServers := len(ca.ExtKeyUsage)+len(ca.UnknownExtKeyUsage) == 0 || slices.Contains(ca.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	check(ca.KeyUsage == 0, "has no keyUsage", "make one with keyUsage=critical,keyCertSign")
	check(!criticalConstraints, "has basicConstraints that are not critical", "make one with basicConstraints=critical,CA:TRUE")
	// The authority key ID of each certificate is a copy of this ID.
	check(len(ca.SubjectKeyId) == 0, "has no subjectKeyIdentifier", "make one with subjectKeyIdentifier=hash")
	check(!signsServers, "has an extendedKeyUsage without serverAuth", "make one with no extendedKeyUsage")
	check(time.Now().Before(ca.NotBefore), "is not valid yet", "check this host's clock, or make one with an earlier start date")
}

// checkExpiry reports whether the CA is still valid. From expiryNotice before its end, it
// logs that once an hour, and at once when the end has come.
func (a *authority) checkExpiry(logger *slog.Logger) (valid bool) {
	now := time.Now()
	left := a.expiry.Sub(now)
	if left > expiryNotice {
		return true
	}
	a.mu.Lock()
	due := now.Sub(a.warnedAt) >= time.Hour || left < 0 && !a.warnedAt.After(a.expiry)
	if due {
		a.warnedAt = now
	}
	a.mu.Unlock()
	const fix = "have sandboxes trust a new one, and give it to Gateway.SetCA"
	if due && left < 0 {
		logger.Error("egress: the CA has expired, so HTTPS to names with a rule or a request entry fails; "+fix, "subject", a.issuer.Subject.String(), "expiry", a.expiry)
	} else if due {
		logger.Warn("egress: the CA expires soon; "+fix, "subject", a.issuer.Subject.String(), "expiry", a.expiry)
	}
	return left >= 0
}

func (a *authority) certificate(name string, key keyType) (*tls.Certificate, error) {
	id := certificateID{name, key}
	a.mu.Lock()
	cached := a.cache[id]
	a.mu.Unlock()
	if time.Now().Before(cached.staleAt) {
		return cached.certificate, nil
	}
	certificate, err := a.issue(id)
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
	a.cache[id] = cachedCertificate{certificate, time.Now().Add(certificateReuse)}
	return certificate, nil
}

func (a *authority) issue(id certificateID) (*tls.Certificate, error) {
	key, err := a.leafKeys[id.key]()
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		DNSNames:              []string{id.name},
		NotBefore:             now.Add(-clockSlack),
		NotAfter:              now.Add(clockSlack),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	template.Subject.Organization = []string{"Sandbox egress gateway"} // some clients refuse an empty subject
	der, err := x509.CreateCertificate(rand.Reader, template, a.issuer, key.Public(), a.signer)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der) // once here, and not in each handshake
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: append([][]byte{der}, a.chain...), PrivateKey: key, Leaf: leaf}, nil
}
