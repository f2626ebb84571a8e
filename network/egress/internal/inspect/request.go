package inspect

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
)

// refusal is the response to a request that is not forwarded, and its event.
type refusal struct {
	flow.Denial
	status  int
	message string
	// justThisRequest says that the connection may still carry other requests.
	justThisRequest bool
	// failure, if set, takes the place of the Denial: the request was allowed, and failed.
	failure *flow.Failure
}

// reportRefusal must come before the response, after which the guest may leave.
func (c *connection) reportRefusal(refused *refusal) {
	if refused.failure == nil {
		c.Report(flow.Outcome{Err: &refused.Denial})
	} else if c.Ctx.Err() == nil {
		c.Report(flow.Outcome{Route: c.target, Err: *refused.failure})
	}
}

func refusalOfFailure(failure flow.Failure, message string) *refusal {
	return &refusal{status: http.StatusBadGateway, message: message, failure: &failure}
}

func (c *connection) outOfMemory() *refusal {
	refused := refusalOf(flow.Denied(c.target.Destination, flow.ReasonLimit))
	refused.message, refused.justThisRequest = errNoMemory.Error()+"; finish or close some requests, and try again", true
	return refused
}

func refusalOf(d *flow.Denial) *refusal {
	if d.Decision.Reason == flow.ReasonLimit || d.Decision.Reason == flow.ReasonRerouted {
		return &refusal{Denial: *d, status: http.StatusServiceUnavailable, message: d.Error()}
	}
	return &refusal{Denial: *d, status: http.StatusForbidden, message: d.Error()}
}

// refusalOfForm refuses a request for its form, and not because of the policy.
func refusalOfForm(r flow.Route, host string, status int, message string) *refusal {
	return &refusal{Denial: *flow.Denied(network.Destination{Addr: r.Addr, Host: host}, flow.ReasonRequest), status: status, message: message, justThisRequest: true}
}

// admit judges a request by the current policy, and returns nil if it may be forwarded. The
// caller must call unpin when the request ends, also after a refusal.
func (c *connection) admit(g *grant, request *head.Request) *refusal {
	g.methods, g.paths = methodsOf(request), pathsOf(request)
	refused := c.findRefusal(c.pin(g), g, request)
	if refused == nil {
		return nil
	}
	if c.retire(g); refused.Destination.Method == "" {
		refused.Destination.Method, refused.Destination.Path = request.Method, request.Path
	}
	return withEntry(refused, c.offers)
}

func (c *connection) findRefusal(p *flow.Snapshot, g *grant, request *head.Request) *refusal {
	r := c.target
	if r.TerminatesTLS && g.hasTooManyReadings() {
		return tooManyReadings(r)
	}
	otherPort := request.Port != "" && request.Port != strconv.Itoa(int(r.Addr.Port()))
	if r.TerminatesTLS {
		// KeepOpenFlows may have spared the connection, but must not spare a credential.
		if decision := p.Judge(r); !decision.Allowed {
			return refusalOf(&flow.Denial{Destination: r.Destination, Decision: decision})
		}
		// 421 and not 403, so that a client that shares a connection between names opens another.
		if request.Host != r.Host || otherPort {
			return misdirected(r, request)
		}
	}
	asked := network.Destination{Addr: r.Addr, Host: request.Host}
	if request.Host != r.Host {
		asked.Addr = c.Destination.Addr // r.Addr may have come from a lookup of r.Host
	}
	verdict, limited := p.Plan(asked), p.LimitsRequests(r)
	switch {
	case !verdict.Decision.Allowed:
		return refusalOf(&flow.Denial{Destination: asked, Decision: verdict.Decision})
	case request.Host != r.Host, limited && otherPort:
		return misdirected(r, request)
	case verdict.TerminatesTLS && !r.TerminatesTLS: // KeepOpenFlows spared the connection, and the entries now say https
		return refusalOf(flow.Denied(asked, flow.ReasonRerouted))
	case limited:
		if refused := judgeEntries(p, r, g); refused != nil {
			return refused
		}
	}
	switch {
	case (r.TerminatesTLS || limited) && g.asksFor(http.MethodTrace, "TRACK", http.MethodConnect):
		return refusalOfForm(r, request.Host, http.StatusMethodNotAllowed, "TRACE and CONNECT are not forwarded to a name with a header rule or a request entry")
	case strings.EqualFold(request.Method, http.MethodConnect):
		return refusalOfForm(r, request.Host, http.StatusMethodNotAllowed, "CONNECT is not forwarded to an allowed name")
	}
	return nil
}

func misdirected(r flow.Route, request *head.Request) *refusal {
	return refusalOfForm(r, request.Host, http.StatusMisdirectedRequest, "this connection is only for "+r.Host)
}

// asksFor reports whether a request's method, or a header that overrides it, is
// one of methods.
func (g *grant) asksFor(methods ...string) bool {
	return slices.ContainsFunc(g.methods, func(asked string) bool { return slices.Contains(methods, strings.ToUpper(asked)) })
}

// isWebSocket reports whether a message upgrades to a WebSocket and nothing else.
// After any other upgrade, such as h2c, requests could pass unchecked.
func isWebSocket(header http.Header) bool {
	protocols := header["Upgrade"]
	return len(protocols) == 1 && strings.EqualFold(protocols[0], "websocket")
}
