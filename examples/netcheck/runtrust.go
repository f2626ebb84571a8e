package main

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// bundleVariables name a file of root certificates to common tools.
var bundleVariables = []string{
	"SSL_CERT_FILE",       // OpenSSL, Go, Python, Ruby
	"CURL_CA_BUNDLE",      // curl
	"GIT_SSL_CAINFO",      // git
	"NODE_EXTRA_CA_CERTS", // Node.js, npm
	"REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT",
}

// systemBundles are where Debian, Fedora, openSUSE, and Alpine and macOS keep their roots.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// trust holds the CA of one run, whose key exists only in memory, and the roots
// that the user already trusts.
type trust struct {
	ca    tls.Certificate
	roots []byte // PEM
}

func newTrust() (*trust, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "netcheck run " + rand.Text()},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	t := &trust{ca: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}}
	seen := map[string]bool{}
	for _, path := range systemBundles {
		if t.addRoots(path, seen); len(t.roots) > 0 {
			break
		}
	}
	for _, name := range bundleVariables {
		t.addRoots(os.Getenv(name), seen)
	}
	return t, nil
}

// addRoots copies only certificates, since a user's file may also hold a key. Like
// most tools, it ignores a file that is missing.
func (t *trust) addRoots(path string, seen map[string]bool) {
	rest, _ := os.ReadFile(path)
	for rest = bytes.TrimPrefix(rest, []byte("\ufeff")); ; {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			return
		}
		if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
			seen[string(block.Bytes)] = true
			t.roots = append(t.roots, pem.EncodeToMemory(block)...)
		}
	}
}

// pool returns the roots with which the gateway verifies servers.
func (t *trust) pool() *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM(t.roots)
	return pool
}

// variables writes a bundle with the roots and the CA's certificate, and returns
// the environment variables that name it.
func (t *trust) variables(policy *network.Policy) (env []string, remove func(), err error) {
	// Where the system's roots are not in a file, as on Windows, a bundle would hide them.
	if len(t.roots) == 0 && policy.Needs()&(network.FeatureRules|network.FeatureRequests) == 0 {
		return nil, func() {}, nil
	}
	dir, err := os.MkdirTemp("", "netcheck-")
	if err != nil {
		return nil, nil, fmt.Errorf("write the CA's certificate: %w; set TMPDIR to a directory that you can write", err)
	}
	remove = func() { _ = os.RemoveAll(dir) }
	path, err := filepath.Abs(filepath.Join(dir, "roots.pem"))
	bundle := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: t.ca.Certificate[0]}), t.roots...)
	if err := errors.Join(err, os.WriteFile(path, bundle, 0o600)); err != nil {
		remove()
		return nil, nil, err
	}
	for _, name := range bundleVariables {
		env = append(env, name+"="+path)
	}
	return env, remove, nil
}
