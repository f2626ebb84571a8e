package enforce

import (
	"encoding/base64"
	"net/http"
	"strings"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// MarkerHeader is in a rule whose only job is to have TLS terminated. No server gets it.
const MarkerHeader = "X-Netcheck-Secret"

// Secret is a value that the command can use at a host, and cannot read.
type Secret struct {
	// Host is a normalized name, or "*.suffix".
	Host    string
	StandIn string
	Value   network.Secret
}

func (s Secret) isFor(host string) bool {
	suffix, isWildcard := strings.CutPrefix(s.Host, "*")
	return host == s.Host || isWildcard && strings.HasSuffix(host, suffix)
}

// reveal returns a header's value with the secret in place of its stand-in.
func (s Secret) reveal(value string) string {
	if scheme, encoded, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") {
		decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
		if err == nil && strings.Contains(string(decoded), s.StandIn) {
			return scheme + " " + base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(string(decoded), s.StandIn, s.Value.Reveal())))
		}
	}
	return strings.ReplaceAll(value, s.StandIn, s.Value.Reveal())
}

type secrets []Secret

func (all secrets) wrap(next http.RoundTripper) http.RoundTripper {
	return secretTransport{all, next}
}

type secretTransport struct {
	secrets secrets
	next    http.RoundTripper
}

func (t secretTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Del(MarkerHeader)
	for _, secret := range t.secrets {
		if !secret.isFor(r.URL.Hostname()) {
			continue
		}
		egress.Mask(r.Context(), secret.Value) // even now, since the server may show an earlier request
		for _, values := range r.Header {
			for i, value := range values {
				values[i] = secret.reveal(value)
			}
		}
	}
	return t.next.RoundTrip(r)
}
