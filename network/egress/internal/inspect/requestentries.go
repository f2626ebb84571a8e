package inspect

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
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

// methodsOf returns each method that a server may take the request to have.
func methodsOf(r *head.Request) []string {
	methods := []string{r.Method}
	for _, value := range overrides(r.Header, override.IsMethod) {
		for method := range strings.SplitSeq(value, ",") {
			if method = strings.TrimSpace(method); method != "" {
				methods = append(methods, strings.ToUpper(method))
			}
		}
	}
	return methods
}

// pathsOf returns each path that a server may take the request to have.
func pathsOf(r *head.Request) []string {
	paths := []string{r.Path}
	for _, value := range overrides(r.Header, override.IsPath) {
		path, _, _ := strings.Cut(value, "?")
		paths = append(paths, path)
	}
	return paths
}

// maxReadings bounds the work that one request's override headers can cause.
const maxReadings = 16

func (g *grant) hasTooManyReadings() bool { return len(g.methods)*len(g.paths) > maxReadings }

func tooManyReadings(r flow.Route) *refusal {
	return refusalOfForm(r, r.Host, http.StatusBadRequest, "the request has too many headers that override its method or path")
}

// judgeEntries refuses a request unless the policy allows each method and path
// that a server may take it to have.
func judgeEntries(p *flow.Snapshot, r flow.Route, g *grant) *refusal {
	if g.hasTooManyReadings() {
		return tooManyReadings(r)
	}
	for _, r.Method = range g.methods {
		for _, r.Path = range g.paths {
			if verdict := p.VerdictOn(r); !verdict.Allowed {
				message := fmt.Sprintf("the sandbox's network policy denies %s %s%s (no entry of allowOut matches this request)", r.Method, originOf(r), r.Path)
				return &refusal{Denial: flow.Denial{Destination: r.Destination, Decision: verdict.Decision}, status: http.StatusForbidden, message: message, justThisRequest: true}
			}
		}
	}
	return nil
}

// originOf returns the URL of a route's server.
func originOf(r flow.Route) string {
	origin, usualPort := "http://"+r.Host, uint16(flow.HTTPPort)
	if r.TerminatesTLS {
		origin, usualPort = "https://"+r.Host, flow.HTTPSPort
	}
	if r.Addr.Port() != usualPort {
		return fmt.Sprintf("%s:%d", origin, r.Addr.Port())
	}
	return origin
}
