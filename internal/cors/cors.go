// Package cors lets scripts on other origins read the responses of the API and
// the ingress proxy.
//
// Like E2B, it never allows credentials. A browser therefore sends no cookie
// with a request that needs a preflight, and hides the response to any request
// that had one.
package cors

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/idna"

	"github.com/e2bnet/e2bnet/internal/quote"
)

const (
	anyOrigin = "*"

	// These two values are E2B's.
	allowedMethods = "GET,POST,PUT,PATCH,DELETE,HEAD,OPTIONS"
	maxAgeSeconds  = "43200"

	// A browser hides a response header from scripts unless it is listed here.
	exposedHeaders = "X-Next-Token,X-Total-Running,ETag,Retry-After,Should-Retry,Network-Warning,Allow"
)

// Policy is a list of allowed origins. A nil Policy is off: its methods change
// nothing.
type Policy struct{ origins []string }

// New returns the Policy for origins such as "https://app.example.com". The
// origin "*" allows all, as E2B does. New returns nil for an empty list.
func New(origins []string) (*Policy, error) {
	var p *Policy
	for _, text := range origins {
		origin, ok := normalize(text)
		if !ok {
			return nil, fmt.Errorf(`%s is not an origin; write a scheme and a host with no path or wildcard, such as "https://app.example.com", or "*" for all origins`, quote.Short(text))
		}
		if p == nil {
			p = &Policy{}
		}
		p.origins = append(p.origins, origin)
	}
	return p, nil
}

// normalize returns an origin in the form that browsers send.
func normalize(text string) (string, bool) {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == anyOrigin {
		return text, true
	}
	u, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || u.Scheme == "" || u.Hostname() == "" || u.Path != "" || strings.ContainsAny(text, "*@?#,") {
		return "", false
	}
	host := strings.TrimSuffix(u.Host, map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
	host, err = idna.ToASCII(host)
	return u.Scheme + "://" + host, err == nil
}

// IsPreflight reports whether r is a browser's CORS preflight request.
func IsPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Origin") != "" && r.Header.Get("Access-Control-Request-Method") != ""
}

// SetHeaders adds to h the headers that let r's origin read the response, and
// reports whether that origin is allowed. Call it before writing any response,
// including an error.
func (p *Policy) SetHeaders(h http.Header, r *http.Request) bool {
	if p == nil {
		return false
	}
	origin := r.Header.Get("Origin")
	if !slices.Contains(h.Values("Vary"), "Origin") {
		h.Add("Vary", "Origin")
	}
	switch {
	case origin == "":
		return false
	case slices.Contains(p.origins, anyOrigin):
		origin = anyOrigin
	case !slices.Contains(p.origins, origin):
		return false
	}
	h.Set("Access-Control-Allow-Origin", origin)
	h.Set("Access-Control-Expose-Headers", exposedHeaders)
	return true
}

// Preflight responds with 204 and returns true if r is a preflight from an
// allowed origin. Otherwise it writes no response. Call it before
// authentication, because browsers send no credentials with a preflight.
func (p *Policy) Preflight(w http.ResponseWriter, r *http.Request) bool {
	h := w.Header()
	if !IsPreflight(r) || !p.SetHeaders(h, r) {
		return false
	}
	h.Set("Access-Control-Allow-Methods", allowedMethods)
	h.Set("Access-Control-Max-Age", maxAgeSeconds)
	// A fixed list would break browsers whenever an SDK starts to send a new header.
	h.Add("Vary", "Access-Control-Request-Headers")
	if requested := r.Header.Values("Access-Control-Request-Headers"); len(requested) > 0 {
		h.Set("Access-Control-Allow-Headers", strings.Join(requested, ","))
	}
	w.WriteHeader(http.StatusNoContent)
	return true
}
