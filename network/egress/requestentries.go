package egress

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/internal/override"
)

// overrides returns the values of the headers whose names match.
func overrides(header http.Header, matches func(name string) bool) (values []string) {
	for name, lines := range header {
		if matches(name) {
			values = append(values, lines...)
		}
	}
	return values
}

// methods returns each method that a server may take the request to have.
func (r requestInfo) methods() []string {
	methods := []string{r.method}
	for _, value := range overrides(r.header, override.IsMethod) {
		for method := range strings.SplitSeq(value, ",") {
			if method = strings.TrimSpace(method); method != "" {
				methods = append(methods, strings.ToUpper(method))
			}
		}
	}
	return methods
}

// maxReadings bounds the work that one request's override headers can cause.
const maxReadings = 16

// limitsRequests reports whether only request entries allow a route's server.
func (p *policy) limitsRequests(r route) bool {
	if p.Needs()&network.FeatureRequests == 0 {
		return false
	}
	r.Method = http.MethodGet // with no path, which no request entry matches
	return !p.verdictOn(r).Allowed
}

// judgeEntries refuses a request unless the policy allows each method and path
// that a server may take it to have.
func (p *policy) judgeEntries(r route, request requestInfo) *refusal {
	methods, paths := request.methods(), append([]string{request.path}, overrides(request.header, override.IsPath)...)
	if len(methods)*len(paths) > maxReadings {
		return refusalOfForm(r, request.host, http.StatusBadRequest, "the request has too many headers that override its method or path")
	}
	for _, r.Method = range methods {
		for _, path := range paths {
			r.Path, _, _ = strings.Cut(path, "?")
			if verdict := p.verdictOn(r); !verdict.Allowed {
				message := fmt.Sprintf("the sandbox's network policy denies %s %s%s (no entry of allowOut matches this request)", r.Method, r.origin(), r.Path)
				return &refusal{denial{r.Destination, verdict.Decision}, http.StatusForbidden, message, true}
			}
		}
	}
	return nil
}

// origin returns the URL of a route's server.
func (r route) origin() string {
	origin, usualPort := "http://"+r.Host, uint16(httpPort)
	if r.terminatesTLS {
		origin, usualPort = "https://"+r.Host, httpsPort
	}
	if r.Addr.Port() != usualPort {
		return fmt.Sprintf("%s:%d", origin, r.Addr.Port())
	}
	return origin
}

// trackUpgrade makes updates judge a WebSocket's request again, until untrack is
// called. Call it before reading the policy, so that no update is missed.
func (f *flow) trackUpgrade(request requestInfo) {
	if isWebSocket(request.header) {
		tracked := request // so that other requests stay on the stack
		f.upgrade.Store(&tracked)
	}
}

func (f *flow) untrackUpgrade() { f.upgrade.Store(nil) }

// reviewUpgrade ends the flow if it is a WebSocket whose request p denies.
func (f *flow) reviewUpgrade(p *policy, r route) {
	if request := f.upgrade.Load(); request != nil && p.limitsRequests(r) {
		if refused := p.judgeEntries(r, *request); refused != nil {
			f.abort(&refused.denial)
		}
	}
}
