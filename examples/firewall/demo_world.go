package main

import (
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"

	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/network"
)

const (
	// Both names have one address, as on a CDN, so only the name can decide.
	apiName, otherName = "api.example.com", "leak.example.net"
	webServer          = "203.0.113.80"

	echoServer   = "203.0.113.7"
	dnsServer    = "198.51.100.53"
	proxyAddress = "198.51.100.10:1080"
	proxyUser    = "tenant"
)

// world is the demo's internet, with its servers running.
type world struct {
	*internet.Internet
	zone                      internet.Zone
	roots                     *x509.CertPool
	credential, proxyPassword network.Secret
}

func newWorld() (*world, error) {
	certificate, root, err := internet.Certificate(apiName, otherName)
	if err != nil {
		return nil, err
	}
	w := &world{
		roots:      x509.NewCertPool(),
		credential: network.NewSecret("Bearer " + rand.Text()), proxyPassword: network.NewSecret(rand.Text()),
	}
	w.roots.AppendCertsFromPEM(root)
	w.zone.Set(apiName, webServer)
	w.zone.Set(otherName, webServer)
	if w.Internet, err = internet.New(); err != nil {
		return nil, err
	}
	return w, errors.Join(
		w.ServeDNS(dnsServer+":53", &w.zone),
		w.ServeEcho(echoServer+":7"),
		w.ServeHTTP(webServer+":80", http.HandlerFunc(w.describe)),
		w.ServeHTTPS(webServer+":443", certificate, http.HandlerFunc(w.describe)),
		w.ServeSOCKS(netip.MustParseAddrPort(proxyAddress), proxyUser, w.proxyPassword.Reveal(), &w.zone),
	)
}

// describe responds with what the web server saw.
func (w *world) describe(response http.ResponseWriter, r *http.Request) {
	credential := "no credential"
	if w.credential.Equal(network.NewSecret(r.Header.Get("Authorization"))) {
		credential = "the credential"
	}
	from, _, _ := net.SplitHostPort(r.RemoteAddr)
	if from == netip.MustParseAddrPort(proxyAddress).Addr().String() {
		credential += ", from the proxy"
	}
	fmt.Fprint(response, "the server saw ", credential)
}
