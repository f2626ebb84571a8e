package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/internal/upload"
	"github.com/e2bnet/e2bnet/network"
)

// ServeHTTP forwards one request, with the headers of the policy now in force.
func (i *interception) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !i.begin() {
		panic(http.ErrAbortHandler)
	}
	defer i.busy.Done()
	p := i.policy()
	if decision := p.judge(i.way); !decision.Allowed { // only KeepOpenFlows lets it get this far
		i.answerFailure(w, r, &denial{i.way.Destination, decision})
		return
	}
	host, ok := i.upstreamHost(r)
	if !ok {
		i.refuseRequest(w, r, http.StatusMisdirectedRequest, "this connection is for "+i.way.Host+" alone")
		return
	}
	if echoesOrTunnels(r) {
		i.refuseRequest(w, r, http.StatusMethodNotAllowed, "TRACE and CONNECT are not passed on to a name with a header rule")
		return
	}
	headers, err := p.Headers(i.way.Host, i.placeholderResolver(r.Context()))
	if err != nil {
		i.gateway.options.Logger.Debug("egress: a placeholder was not resolved", "sandbox", i.sandbox.id, "name", i.way.Host)
		http.Error(w, "the gateway could not resolve a placeholder in the rule for "+i.way.Host, http.StatusBadGateway)
		return
	}

	_ = http.NewResponseController(w).EnableFullDuplex()
	w.Header()["Content-Type"] = nil // or the server would guess one
	var body upload.Watcher
	(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			i.rewrite(r, host, headers)
			body.Watch(r.Out)
		},
		ModifyResponse: func(response *http.Response) error {
			fitResponse(response)
			// In full duplex, net/http cannot go on to the next request after one
			// that was not read to its end. Say so before the guest sends it.
			if r.ProtoMajor == 1 && body.Unfinished() {
				response.Header.Set("Connection", "close")
			}
			return nil
		},
		Transport:     i.transport,
		FlushInterval: -1,
		BufferPool:    &i.gateway.buffers,
		ErrorLog:      i.quiet,
		ErrorHandler:  i.answerFailure,
	}).ServeHTTP(w, r)
}

// upstreamHost returns the request's Host in normal form, since a shared server
// may route another spelling to another site.
func (i *interception) upstreamHost(r *http.Request) (host string, ok bool) {
	if network.NormalizeHost(r.Host) != i.way.Host || r.URL.Opaque != "" {
		return "", false
	}
	if _, port, _ := net.SplitHostPort(r.Host); port != "" {
		return i.way.Host + ":443", port == "443"
	}
	return i.way.Host, true
}

func echoesOrTunnels(r *http.Request) bool {
	for _, method := range []string{http.MethodTrace, "TRACK", http.MethodConnect} {
		if strings.EqualFold(r.Method, method) {
			return true
		}
		for _, override := range []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"} {
			if httpguts.HeaderValuesContainsToken(r.Header[override], method) {
				return true
			}
		}
	}
	return false
}

func (i *interception) placeholderResolver(ctx context.Context) func(network.Placeholder) (network.Secret, error) {
	resolve := i.gateway.options.ResolvePlaceholder
	if resolve == nil {
		return nil
	}
	return func(p network.Placeholder) (value network.Secret, err error) {
		err = errPanicked
		defer i.gateway.survivePanic()
		return resolve(ctx, i.sandbox.id, p)
	}
}

// rewrite runs after ReverseProxy has removed the headers that the guest named
// in Connection, so the guest cannot have a rule's header removed.
func (i *interception) rewrite(r *httputil.ProxyRequest, host string, headers map[string]network.Secret) {
	out := r.Out
	out.URL.Scheme, out.URL.Host, out.URL.User, out.Host = "https", i.way.Host, nil, host
	// ReverseProxy drops these for a server that trusts it. This one is the guest's.
	out.URL.RawQuery = r.In.URL.RawQuery
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := r.In.Header[name]; ok {
			out.Header[name] = values
		}
	}
	// After another upgrade, such as h2c, requests would pass unchecked.
	if !strings.EqualFold(out.Header.Get("Upgrade"), "websocket") {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
	for name, value := range headers {
		out.Header[name] = []string{value.Reveal()}
		delete(out.Trailer, name)
	}
}

func fitResponse(response *http.Response) {
	response.Header.Del("Alt-Svc") // no rule applies over HTTP/3, or on another port
	if len(response.Trailer) > 0 {
		response.Header.Del("Content-Length") // HTTP/1.1 has trailers only after chunks
	}
}

func (i *interception) refuseRequest(w http.ResponseWriter, r *http.Request, status int, message string) {
	defer i.gateway.survivePanic()
	http.Error(w, message, status)
	i.report(network.Destination{Addr: i.way.Addr, Host: network.NormalizeHost(r.Host)}, network.Decision{Reason: ReasonRequest})
}

// answerFailure shows and logs err only if it arose before the headers were
// sent. A later one may quote a server that echoes them.
func (i *interception) answerFailure(w http.ResponseWriter, _ *http.Request, err error) {
	defer i.gateway.survivePanic()
	status, message := http.StatusBadGateway, "the gateway got no valid answer from "+i.way.Host
	var unverified *tls.CertificateVerificationError
	switch d := asDenial(err); {
	case d != nil && (d.decision.Reason == ReasonLimit || d.decision.Reason == ReasonRerouted):
		status, message = http.StatusServiceUnavailable, d.Error()
	case d != nil:
		status, message = http.StatusForbidden, d.Error()
	case errors.As(err, &unverified):
		message = "the gateway does not trust the certificate of " + i.way.Host
	case errors.Is(err, context.Canceled):
		w.WriteHeader(status) // the guest gave up on this request, and may have others
		return
	default:
		err = errors.New(message)
	}
	w.Header().Set("Connection", "close") // a new connection is resolved and decided afresh
	http.Error(w, message, status)
	i.fail(i.way.Destination, err)
}
