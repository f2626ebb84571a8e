package hooks

import (
	"net/http"

	"golang.org/x/oauth2"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// OAuth adds an access token to each request for which sourceFor returns a source. Keep
// each source, such as a clientcredentials.Config's, so that it can reuse its token.
func OAuth(sourceFor func(sandbox egress.Identity, host string) oauth2.TokenSource) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		return roundTripperFunc(func(r *http.Request) (*http.Response, error) {
			sandbox, _ := egress.IdentityFrom(r.Context())
			source := sourceFor(sandbox, r.URL.Host)
			if source == nil {
				return next.RoundTrip(r)
			}
			token, err := source.Token()
			if err != nil {
				return nil, err
			}
			egress.Mask(r.Context(), network.NewSecret(token.AccessToken))
			r = r.Clone(r.Context())
			token.SetAuthHeader(r)
			return next.RoundTrip(r)
		})
	}
}
