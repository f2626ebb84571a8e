package egress

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// requestInfo describes one HTTP request, with or without TLS.
type requestInfo struct {
	method string
	host   string // normalized, and empty unless the request names exactly one
	port   string // from Host, if it has one
	path   string // as the guest wrote it, without the query
	header http.Header
}

// refusal is the response to a request that is not forwarded, and its event.
type refusal struct {
	denial
	status  int
	message string
	// justThisRequest says that the connection may still carry other requests.
	justThisRequest bool
}

func refusalOf(d *denial) *refusal {
	if d.decision.Reason == ReasonLimit || d.decision.Reason == ReasonRerouted {
		return &refusal{denial: *d, status: http.StatusServiceUnavailable, message: d.Error()}
	}
	return &refusal{denial: *d, status: http.StatusForbidden, message: d.Error()}
}

// refusalOfForm refuses a request for its form, and not because of the policy.
func refusalOfForm(r route, host string, status int, message string) *refusal {
	return &refusal{*denied(network.Destination{Addr: r.Addr, Host: host}, ReasonRequest), status, message, true}
}

// judgeRequest decides on each request of an inspected connection, whose route is
// r. It returns nil if the request may be forwarded.
func (c *connection) judgeRequest(p *policy, r route, request requestInfo) *refusal {
	refused := c.findRefusal(p, r, request)
	if refused != nil && refused.destination.Method == "" {
		refused.destination.Method, refused.destination.Path = request.method, request.path
	}
	return c.withEntry(refused)
}

func (c *connection) findRefusal(p *policy, r route, request requestInfo) *refusal {
	otherPort := request.port != "" && request.port != strconv.Itoa(int(r.Addr.Port()))
	if r.terminatesTLS {
		// KeepOpenFlows may have spared the connection, but must not spare a credential.
		if decision := p.judge(r); !decision.Allowed {
			return refusalOf(&denial{r.Destination, decision})
		}
		// 421 and not 403, so that a client that shares a connection between names opens another.
		if request.host != r.Host || otherPort {
			return misdirected(r, request)
		}
	}
	asked := network.Destination{Addr: r.Addr, Host: request.host}
	if request.host != r.Host {
		asked.Addr = c.destination.Addr // r.Addr may have come from a lookup of r.Host
	}
	verdict, limited := p.Route(asked), p.limitsRequests(r)
	switch {
	case !verdict.Allowed:
		return refusalOf(&denial{asked, verdict.Decision})
	case request.host != r.Host, limited && otherPort:
		return misdirected(r, request)
	case verdict.TLS && !r.terminatesTLS: // KeepOpenFlows spared the connection, and the entries now say https
		return refusalOf(denied(asked, ReasonRerouted))
	case limited:
		if refused := p.judgeEntries(r, request); refused != nil {
			return refused
		}
	}
	switch {
	case (r.terminatesTLS || limited) && asksFor(request, http.MethodTrace, "TRACK", http.MethodConnect):
		return refusalOfForm(r, request.host, http.StatusMethodNotAllowed, "TRACE and CONNECT are not forwarded to a name with a header rule or a request entry")
	case strings.EqualFold(request.method, http.MethodConnect):
		return refusalOfForm(r, request.host, http.StatusMethodNotAllowed, "CONNECT is not forwarded to an allowed name")
	}
	return nil
}

func misdirected(r route, request requestInfo) *refusal {
	return refusalOfForm(r, request.host, http.StatusMisdirectedRequest, "this connection is only for "+r.Host)
}

// asksFor reports whether a request's method, or a header that overrides it, is
// one of methods.
func asksFor(request requestInfo, methods ...string) bool {
	return slices.ContainsFunc(request.methods(), func(asked string) bool { return slices.Contains(methods, strings.ToUpper(asked)) })
}

// isWebSocket reports whether a message upgrades to a WebSocket and nothing else.
// After any other upgrade, such as h2c, requests could pass unchecked.
func isWebSocket(header http.Header) bool {
	protocols := header["Upgrade"]
	return len(protocols) == 1 && strings.EqualFold(protocols[0], "websocket")
}
