// Package hooks has two values for egress.Options.WrapTransport. With them, a sandbox
// calls AWS or an OAuth API without ever holding the keys.
//
// For the gateway to see the requests to a name, give the sandbox a rule for that
// name. Any header will do:
//
//	{"rules": {"*.s3.amazonaws.com": [{"transform": {"headers": {"X-Gateway": "1"}}}]}}
//
// A tenant writes its own rules, so a hook must decide by the sandbox's identity and
// the server's name, and never by a header.
package hooks

import "net/http"

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
