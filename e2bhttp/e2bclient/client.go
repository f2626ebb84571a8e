// Package e2bclient is a client for E2B's API and for any compatible server:
// sandboxes, their networks, and API keys. It does not run commands or move
// files inside a sandbox.
//
// # Errors
//
// The error for an error response wraps an [*Error], whatever the body
// was. Read it with errors.As, or test it with errors.Is against the sentinel
// errors of packages sandbox and apikey, such as sandbox.ErrNotFound.
//
// # Retries
//
// A request is retried if it could not connect or got 429. An idempotent request
// is also retried after 502, 503, 504 or a lost response. All requests are
// idempotent except CreateKey, CreateSecret, UpdateSecret, and Create without an
// IdempotencyKey. The client waits for Retry-After, or else backs off
// exponentially. The server's Should-Retry header overrides the status.
package e2bclient

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/network"
)

const (
	cloudDomain    = "e2b.app"
	defaultRetries = 3
	maxRedirects   = 5
)

// Options configures a Client. The zero value reads the environment.
type Options struct {
	// APIKey is required. Empty means $E2B_API_KEY.
	APIKey network.Secret
	// APIURL may have a path prefix. Empty means $E2B_API_URL, or else
	// "https://api." and the Domain.
	APIURL string
	// Domain is the base of sandbox URLs, if the server returns none. Empty means
	// $E2B_DOMAIN, or else the host of APIURL without a leading "api.". With neither
	// a Domain nor an APIURL, the client calls E2B's cloud.
	Domain string
	// HTTPClient sends the requests. Nil means a client with a one-minute timeout.
	// The timeout does not apply to FollowNetworkLog.
	// A redirect that changes the scheme, host or method is never followed.
	HTTPClient *http.Client
	// Retries is how many times a request may be retried. Zero means 3, and a
	// negative number means never.
	Retries int
	// OnWarnings, if set, receives the server's warnings about a network that it
	// accepted, before Create, UpdateNetwork or EditNetwork returns. The warnings
	// of an update have no Message; PreviewNetwork returns them in full.
	OnWarnings func(ctx context.Context, sandboxID string, warnings []network.Problem)
}

// LogValue logs o without its key.
func (o Options) LogValue() slog.Value {
	return slog.GroupValue(slog.String("domain", o.Domain), slog.Int("retries", o.Retries))
}

// Client calls one server with one key. It is safe for concurrent use.
type Client struct {
	key         network.Secret
	url, domain string
	http        http.Client
	retries     int
	onWarnings  func(context.Context, string, []network.Problem)
}

// New checks the options and returns a Client. It sends nothing.
func New(o Options) (*Client, error) {
	key, err := wire.ParseAPIKey(setting(o.APIKey.Reveal(), "E2B_API_KEY"))
	if err != nil {
		return nil, fmt.Errorf("e2bclient: Options.APIKey or E2B_API_KEY %w", err)
	}
	domain, err := wire.ParseDomain(setting(o.Domain, "E2B_DOMAIN"))
	if err != nil {
		return nil, fmt.Errorf("e2bclient: Options.Domain or E2B_DOMAIN %w, and any URL in APIURL", err)
	}
	base, err := wire.ParseBaseURL(cmp.Or(setting(o.APIURL, "E2B_API_URL"), "https://api."+cmp.Or(domain, cloudDomain)))
	if err != nil {
		return nil, fmt.Errorf("e2bclient: Options.APIURL or E2B_API_URL %w", err)
	}
	if domain == "" {
		api, _ := url.Parse(base) // it was just parsed
		domain = wire.DomainOf(api.Host)
	}
	c := &Client{
		key: network.NewSecret(key), url: base, domain: domain,
		http: *cmp.Or(o.HTTPClient, &http.Client{Timeout: time.Minute}), retries: cmp.Or(o.Retries, defaultRetries),
		onWarnings: o.OnWarnings,
	}
	c.http.CheckRedirect = guardRedirects(c.http.CheckRedirect)
	return c, nil
}

func setting(option, variable string) string {
	return cmp.Or(strings.TrimSpace(option), strings.TrimSpace(os.Getenv(variable)))
}

// guardRedirects is needed because net/http would send X-API-Key to any host,
// and would turn a PUT into a GET whose 200 looks like success.
func guardRedirects(custom func(*http.Request, []*http.Request) error) func(*http.Request, []*http.Request) error {
	return func(next *http.Request, via []*http.Request) error {
		first := via[0]
		if next.URL.Scheme != first.URL.Scheme || next.URL.Host != first.URL.Host || next.Method != first.Method || len(via) > maxRedirects {
			return http.ErrUseLastResponse
		}
		if custom != nil {
			return custom(next, via)
		}
		return nil
	}
}
