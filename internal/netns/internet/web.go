package internet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"net/http"
	"time"
)

// ServeHTTP serves plain HTTP.
func (in *Internet) ServeHTTP(address string, handler http.Handler) error {
	return in.serveWeb(address, &http.Server{Handler: handler})
}

// ServeHTTPS serves HTTP/1.1 and HTTP/2 over TLS.
func (in *Internet) ServeHTTPS(address string, certificate tls.Certificate, handler http.Handler) error {
	return in.serveWeb(address, &http.Server{Handler: handler, TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}})
}

func (in *Internet) serveWeb(address string, server *http.Server) error {
	listener, err := in.Listen(address)
	if err != nil {
		return err
	}
	server.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	in.run(server, func() {
		defer listener.Close()
		if server.TLSConfig != nil {
			_ = server.ServeTLS(listener, "", "")
		} else {
			_ = server.Serve(listener)
		}
	})
	return nil
}

// Certificate makes a certificate for some names that is its own root, and
// returns that root as PEM too.
func Certificate(names ...string) (certificate tls.Certificate, root []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "small internet " + rand.Text()},
		DNSNames:  names,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		IsCA:     true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, nil, err
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key},
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}
