package inspect

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/internal/httpproxy"
)

// ServeHTTP forwards one request, with the headers of the current policy.
func (i *interception) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !i.begin() {
		panic(http.ErrAbortHandler)
	}
	defer i.busy.Done()
	request := requestInfo{method: r.Method, path: httpproxy.RawPath(r.URL), header: r.Header}
	if r.URL.Opaque == "" {
		request.host = network.NormalizeHost(r.Host)
	}
	if strings.Contains(r.Host, ":") {
		_, request.port, _ = net.SplitHostPort(r.Host)
	}
	i.trackUpgrade(request)
	defer i.untrackUpgrade()
	p := i.pinPolicy()
	defer i.unpinPolicy(p)

	if refused := i.judgeRequest(p, i.target, request); refused != nil {
		i.refuse(w, refused)
		return
	}
	headers, unresolved := i.ruleHeaders(r.Context(), p)
	if unresolved != nil {
		i.writeUnresolved(r.Context(), w, unresolved)
		return
	}

	if isWebSocket(r.Header) {
		r = r.WithContext(context.WithValue(r.Context(), needsHTTP1{}, true))
	}
	proxy := httpproxy.Proxy{
		Transport:     i.transport,
		KeepProxyAuth: true,
		Rewrite:       func(out *http.Request) { rewrite(out, request, headers) },
		DropTrailer: func(name string) bool {
			_, injected := headers[name]
			return injected
		},
		// No rule applies over HTTP/3, or on another port.
		ModifyResponse: func(response *http.Response) { delete(response.Header, "Alt-Svc") },
	}
	if err := proxy.Forward(w, r); err != nil {
		i.writeFailure(w, err)
	}
}

func rewrite(out *http.Request, request requestInfo, headers map[string]network.Secret) {
	// Host is normalized, because a shared server may route another spelling of
	// the name to another site.
	out.URL.Scheme, out.URL.Host, out.Host = "https", request.host, request.host
	if request.port != "" {
		out.Host += ":" + request.port
	}
	if !isWebSocket(out.Header) {
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}
	for name, value := range headers {
		out.Header[name] = []string{value.Reveal()}
	}
}

func (i *interception) refuse(w http.ResponseWriter, refused *refusal) {
	defer i.Node.SurvivePanic()
	if !refused.justThisRequest {
		w.Header().Set("Connection", "close") // a new connection gets a new lookup and decision
	}
	http.Error(w, refused.message, refused.status)
	i.Report(flow.Outcome{Err: &refused.Denial})
}

// writeFailure shows and logs err only if it happened before the request was
// sent. A later error may quote a server that echoes the injected headers.
func (i *interception) writeFailure(w http.ResponseWriter, err error) {
	defer i.Node.SurvivePanic()
	message := "the gateway got no valid response from " + i.target.Host
	failure := flow.FailureOf(err)
	switch d := flow.AsDenial(err); {
	case d != nil:
		i.refuse(w, refusalOf(d))
		return
	case failure.Reason == connlog.ReasonCertificate:
		message = "the gateway does not trust the certificate of " + i.target.Host
	case errors.Is(err, context.Canceled):
		w.WriteHeader(http.StatusBadGateway) // the guest canceled this request, and may have others
		return
	default:
		failure.Err = errors.New(message)
	}
	w.Header().Set("Connection", "close")
	http.Error(w, message, http.StatusBadGateway)
	if i.Ctx.Err() == nil {
		i.Report(flow.Outcome{Route: i.target, Err: failure})
	}
}
