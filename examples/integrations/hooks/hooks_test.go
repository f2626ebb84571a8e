package hooks_test

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/e2bnet/e2bnet/examples/integrations/hooks"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network/egress"
)

// loopback leads every name and address to one server.
type loopback struct{ net.Listener }

func (loopback) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr("203.0.113.1")}, nil
}

func (l loopback) DialContext(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", l.Addr().String())
}

// guestOf returns the client of a sandbox of owner, whose gateway leads example.com to handler.
func guestOf(t *testing.T, owner string, options egress.Options, handler http.HandlerFunc) *http.Client {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	ca, err := egress.NewCA()
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(ca.Leaf)
	options.CA, options.UpstreamRoots = ca, x509.NewCertPool()
	options.UpstreamRoots.AddCert(server.Certificate())
	options.Resolver, options.Dialer = loopback{server.Listener}, loopback{server.Listener}
	options.Identify = func(context.Context, net.Conn) (string, netip.AddrPort, error) {
		return "box", netip.MustParseAddrPort("203.0.113.1:443"), nil
	}
	gateway, err := egress.New(options)
	require.NoError(t, err)
	require.NoError(t, gateway.Attach("box", nil))
	require.NoError(t, gateway.SetOwner("box", owner))
	require.NoError(t, gateway.Apply("box", 1, policytest.Compile(t, gateway.Profile(), `{"rules":{"example.com":[{"transform":{"headers":{"X-Gateway":"1"}}}]}}`)))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = gateway.Serve(listener) }()
	t.Cleanup(func() { assert.NoError(t, gateway.Close()) })
	return &http.Client{Transport: &http.Transport{DialContext: loopback{listener}.DialContext, TLSClientConfig: &tls.Config{RootCAs: roots}}}
}

func send(t *testing.T, guest *http.Client, method, target, body string, header ...string) string {
	r, err := http.NewRequestWithContext(t.Context(), method, "https://example.com"+target, strings.NewReader(body))
	require.NoError(t, err)
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	response, err := guest.Do(r)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return fmt.Sprint(response.StatusCode, " ", string(text))
}

// hasValidSignature checks a request as AWS documents it, without the SDK.
func hasValidSignature(r *http.Request, secretKey string) bool {
	parts := regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=AKID/(\S+), SignedHeaders=(\S+), Signature=(\S+)$`).FindStringSubmatch(r.Header.Get("Authorization"))
	if parts == nil {
		return false
	}
	scope, names, signature := parts[1], parts[2], parts[3]
	path := r.URL.EscapedPath()
	if !strings.Contains(scope, "/s3/") {
		path = strings.ReplaceAll(path, "%", "%25")
	}
	canonical := r.Method + "\n" + path + "\n" + strings.ReplaceAll(r.URL.Query().Encode(), "+", "%20") + "\n"
	r.Header.Set("Host", r.Host)
	for name := range strings.SplitSeq(names, ";") {
		canonical += name + ":" + r.Header.Get(name) + "\n"
	}
	body, _ := io.ReadAll(r.Body)
	canonical += "\n" + names + "\n" + cmp.Or(r.Header.Get("X-Amz-Content-Sha256"), fmt.Sprintf("%x", sha256.Sum256(body)))

	toSign := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", r.Header.Get("X-Amz-Date"), scope, sha256.Sum256([]byte(canonical)))
	key := []byte("AWS4" + secretKey)
	for _, text := range append(strings.Split(scope, "/"), toSign) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(text))
		key = mac.Sum(nil)
	}
	return fmt.Sprintf("%x", key) == signature
}

func TestAServerVerifiesTheSignatureOfAGuestWithNoKeys(t *testing.T) {
	guest := func(owner, service, secretKey string) *http.Client {
		credentials := aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "AKID", SecretAccessKey: secretKey, SessionToken: "session-token"}, nil
		})
		var options egress.Options
		options.WrapTransport = hooks.SigV4(func(sandbox egress.Identity, host string) *hooks.AWSGrant {
			if sandbox.Owner != "acme" || host != "example.com" {
				return nil
			}
			return &hooks.AWSGrant{Credentials: credentials, Service: service, Region: "eu-west-1"}
		})
		return guestOf(t, owner, options, func(w http.ResponseWriter, r *http.Request) {
			if !hasValidSignature(r, "secret-key") {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader("token "+r.Header.Get("X-Amz-Security-Token")))
		})
	}
	for _, service := range []string{"s3", "bedrock"} {
		acme := guest("acme", service, "secret-key")
		assert.Equal(t, "200 token *************", send(t, acme, "GET", "/a%20b/c?z=1&a=x%20y", ""), service)
		assert.Equal(t, "206 n ***", send(t, acme, "GET", "/", "", "Range", "bytes=4-8"), service)
		assert.Equal(t, "200 token *************", send(t, acme, "POST", "/model", `{"a":1}`,
			"Content-Type", "application/json", "Authorization", "the guest's own", "X-Amz-Security-Token", "its own"), service)
		for name, change := range map[string]func(*http.Request){
			"a body with no length": func(r *http.Request) { r.Body = io.NopCloser(strings.NewReader("text")) },
			"a port in Host":        func(r *http.Request) { r.Host = "example.com:443" },
		} {
			r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://example.com/", nil)
			require.NoError(t, err)
			change(r)
			response, err := acme.Do(r)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			assert.Equal(t, http.StatusOK, response.StatusCode, "%s: %s", service, name)
		}
	}
	assert.Equal(t, "403 ", send(t, guest("another owner", "s3", "secret-key"), "GET", "/", ""))
	assert.Equal(t, "403 ", send(t, guest("acme", "s3", "another key"), "GET", "/", ""))
}

func TestAGuestUsesATokenThatItCannotRead(t *testing.T) {
	var issued atomic.Int32
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "client-secret" || r.FormValue("grant_type") != "client_credentials" {
			http.Error(w, "the secret is not "+password, http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":"token-%d","token_type":"bearer","expires_in":3600}`, issued.Add(1))
	}))
	defer issuer.Close()
	guest := func(owner, secret string) *http.Client {
		config := clientcredentials.Config{ClientID: "gateway", ClientSecret: secret, TokenURL: issuer.URL}
		source := config.TokenSource(context.WithValue(t.Context(), oauth2.HTTPClient, &http.Client{Timeout: 30 * time.Second}))
		var options egress.Options
		options.WrapTransport = hooks.OAuth(func(sandbox egress.Identity, host string) oauth2.TokenSource {
			if sandbox.Owner == "acme" && host == "example.com" {
				return source
			}
			return nil
		})
		return guestOf(t, owner, options, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer token-1", " ", r.Header.Get("Authorization"))
		})
	}
	acme := guest("acme", "client-secret")
	for range 2 {
		assert.Equal(t, "200 true Bearer *******", send(t, acme, "GET", "/", ""))
	}
	assert.Equal(t, "200 false ", send(t, guest("another owner", "client-secret"), "GET", "/", ""))
	failed := send(t, guest("acme", "wrong-secret"), "GET", "/", "")
	assert.Contains(t, failed, "502 ")
	assert.NotContains(t, failed, "wrong-secret")
}
