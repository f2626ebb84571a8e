package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/mask"
	"github.com/e2bnet/e2bnet/network/internal/httpproxy"
)

// call is one request on its way from a handler, through the operator's hook, to the server.
type call struct {
	*interception
	grant      *grant
	host       string // for the header Host
	needsHTTP1 bool
	send       httpproxy.Send
	masks      atomic.Pointer[mask.Set]
	arriving   holding // the response's head, until the grant counts it
}

type callKey struct{}

func callOf(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// SetHook wraps the sending of each HTTPS request. Call it before the first Serve.
func (in *Inspector) SetHook(wrap func(next http.RoundTripper) http.RoundTripper) error {
	if in.hook = wrap(sender{}); in.hook == nil {
		return errors.New("returned nil; return next to change nothing")
	}
	return nil
}

// Mask adds values to hide in the response to the request that has ctx.
func Mask(ctx context.Context, values []network.Secret) {
	if c := callOf(ctx); c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, value := range values {
			if !value.IsZero() {
				c.grant.secrets = append(c.grant.secrets, value.Reveal())
			}
		}
	}
}

// errHook takes the place of an error of the hook's own, which may quote a secret.
var errHook = errors.New("the request hook failed")

// sendError marks an error that has passed through the hook.
type sendError struct{ error }

func (e sendError) Unwrap() error { return e.error }

func (c *call) run(out *http.Request, send httpproxy.Send) (response *http.Response, err error) {
	if c.send = send; c.inspector.hook == nil {
		return c.roundTrip(out)
	}
	err = errHook
	defer c.Node.SurvivePanic()
	response, err = c.inspector.hook.RoundTrip(out)
	var sending sendError
	switch {
	case errors.As(err, &sending):
		return nil, sending.error
	case err != nil || response == nil:
		return nil, errHook
	case response.Body == nil:
		response.Body = http.NoBody
	}
	return response, nil
}

func (i *interception) hookFailure() *refusal {
	refused := refusalOfFailure(flow.Failure{Reason: connlog.ReasonSecretUnavailable, Err: errHook}, "the platform could not add its credentials to the request for "+i.serverName())
	refused.justThisRequest = true
	return refused
}

// server returns the verified name, with its port unless that is 443.
func (i *interception) server() string {
	if port := i.target.Addr.Port(); port != flow.HTTPSPort {
		return i.hostHeader(strconv.Itoa(int(port)))
	}
	return i.hostHeader("")
}

// sender is what the hook wraps.
type sender struct{}

func (sender) RoundTrip(out *http.Request) (*http.Response, error) {
	c := callOf(out.Context())
	if c == nil || out.URL.Scheme != "https" || out.URL.Host != c.server() || out.Host != c.host && out.Host != c.server() && out.Host != "" {
		return nil, fmt.Errorf("egress: the transport of Options.WrapTransport sends only to the request's own server, with its context; use a client of your own for %s", out.URL.Host)
	}
	out = out.WithContext(out.Context())
	out.Header = out.Header.Clone() // the hook may send its request again
	response, err := c.roundTrip(out)
	if err != nil {
		return nil, sendError{err}
	}
	return response, nil
}

// roundTrip may change out.
func (c *call) roundTrip(out *http.Request) (*http.Response, error) {
	masks, ok := c.masksFor(c.grant, out.Header)
	if !ok {
		return nil, errNoMemory
	}
	var masked mask.Exchange
	if c.masks.Store(masks); masks != nil {
		masked = masks.Prepare(out.Header, func(string) {})
	}
	response, err := c.sendWithBody(out)
	if c.arriving.reset(); err != nil {
		return nil, err
	}
	delete(response.Header, "Alt-Svc") // no rule applies over HTTP/3, or on another port
	switch webSocket, upgraded := response.Body.(io.ReadWriteCloser); {
	case !c.grant.take(max(0, headerCost(response.Header)-freeHeadBytes)):
		err = errNoMemory
	case masks == nil:
	case upgraded:
		masks.Header(response.Header)
		response.Body = maskedWebSocket{masks.WebSocket(webSocket), webSocket}
	default:
		err = maskResponse(masked, c.grant, response)
	}
	if err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	return response, nil
}

func (c *call) sendWithBody(out *http.Request) (response *http.Response, err error) {
	if out.Body != nil && out.Body != http.NoBody {
		u := &upload{body: out.Body, grant: c.grant}
		out.Body, _ = u.newAttempt() // the first never fails
		out.GetBody = u.newAttempt
		defer func() { u.settle(err) }()
	}
	return c.send(out)
}

func (c *call) maskInterim(header http.Header) {
	if masks := c.masks.Load(); masks != nil {
		masks.Header(header)
	}
}

type maskedWebSocket struct {
	io.Reader
	io.WriteCloser
}
