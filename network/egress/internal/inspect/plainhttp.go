package inspect

import (
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// maxPipelined bounds the requests of one connection that wait for a response.
const maxPipelined = 64

// plainHTTP is a connection without TLS whose requests are judged one by one.
// Requests and responses pass unchanged, over one connection to one server.
//
// The gateway follows the responses only to know when it can write a refusal, and
// whether the server has accepted a WebSocket.
type plainHTTP struct {
	*connection
	link                dial.Link
	requests, responses *httpStream
	pending             chan *pendingRequest
	last                *pendingRequest
	untracked           chan struct{} // closed when the gateway no longer follows the responses
	responsesDone       chan struct{} // closed when forwardResponses has returned
	// sharesGuest says that the guest's connection also carries other servers' responses.
	sharesGuest bool
}

type pendingRequest struct {
	isHead, isWebSocket bool
	upgraded            bool // set before responded is closed
	responded           chan struct{}
}

// errUpgraded ends the inspection of a connection that has become a WebSocket.
var errUpgraded = errors.New("switched to a WebSocket")

func (c *connection) inspectPlainHTTP(l dial.Link) {
	h := c.newPlainHTTP(l)
	var refused *refusal
	var err error
	for refused == nil && err == nil {
		refused, err = h.forwardRequest()
	}
	h.conclude(refused, err)
}

func (c *connection) newPlainHTTP(l dial.Link) *plainHTTP {
	fromGuest, fromServer := c.TakeFirstBytes()
	h := &plainHTTP{
		connection: c, link: l,
		requests: c.newHTTPStream(l.Conn, c.Guest, fromGuest), responses: c.newHTTPStream(c.Guest, l.Conn, fromServer),
		pending: make(chan *pendingRequest, maxPipelined), untracked: make(chan struct{}), responsesDone: make(chan struct{}),
	}
	c.OnUpdate(func(next *flow.Snapshot) { c.reviewUpgrade(next, l.Route) })
	return h
}

// conclude serves the rest of a connection whose last request ended with refused or err.
func (h *plainHTTP) conclude(refused *refusal, err error) {
	c, l := h.connection, h.link
	_ = h.requests.out.Flush()
	switch {
	case refused != nil:
		c.Report(flow.Outcome{Err: &refused.Denial})
		h.refuse(refused)
	case errors.Is(err, errUpgraded):
		c.FromGuest, c.FromServer = h.requests.unread(), h.responses.unread()
		c.Relay(l.Conn)
	case errors.Is(err, io.EOF), errors.Is(err, relay.ErrReceiverGone):
		relay.CloseWrite(l.Conn)
		// A guest that still acknowledges probes may wait for a response as long as it likes.
		if errors.Is(err, relay.ErrReceiverGone) || !relay.CanProbe(c.Guest) {
			c.LimitIdle()
		}
	default:
		c.Abort(nil)
		if errors.As(err, new(head.FramingError)) {
			c.Report(flow.Outcome{Err: flow.Denied(l.Route.Destination, flow.ReasonRequest)})
		}
	}
	if h.last != nil {
		<-h.responsesDone
	}
}

// forwardRequest reads one request, and forwards or refuses it. It returns a
// head.FramingError only if a part of the request has been forwarded.
func (h *plainHTTP) forwardRequest() (*refusal, error) {
	text, err := h.requests.readSection()
	switch {
	case errors.Is(err, head.ErrTooLarge):
		return refusalOfForm(h.link.Route, h.link.Route.Host, http.StatusRequestHeaderFieldsTooLarge, err.Error()), nil
	case err != nil || head.TrimLineEnd(text) == "": // old clients send an empty line after a body
		return nil, err
	}
	return h.forwardWithHead(text)
}

// forwardWithHead is forwardRequest for a request whose head has been read.
func (h *plainHTTP) forwardWithHead(text string) (*refusal, error) {
	parsed, err := head.ParseRequest(text)
	if err != nil {
		return refusalOfForm(h.link.Route, h.link.Route.Host, http.StatusBadRequest, "the gateway cannot check this request: "+err.Error()), nil
	}
	request := requestInfo{method: parsed.Method, host: parsed.Host, port: parsed.Port, path: parsed.Path, header: parsed.Header}
	h.trackUpgrade(request)
	if refused := h.judgeRequest(h.Policy(), h.link.Route, request); refused != nil {
		h.untrackUpgrade()
		return refused, nil
	}
	webSocket := isWebSocket(request.header)
	if !webSocket && request.header["Upgrade"] != nil {
		text = withoutUpgrade(text) // an upgrade is optional, so the request still works
	}
	h.expect(&pendingRequest{isHead: request.method == http.MethodHead, isWebSocket: webSocket, responded: make(chan struct{})})
	h.requests.forward(h.link.ForServer(text, parsed.Path))
	if err := h.requests.copyBody(parsed.Length); err != nil {
		return nil, err
	}
	// Only the response tells whether the next bytes are a request or a frame.
	if webSocket && h.awaitResponses() && h.last.upgraded {
		<-h.responsesDone
		return nil, errUpgraded
	}
	h.untrackUpgrade()
	return nil, nil
}

func withoutUpgrade(text string) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		if name, _, _ := strings.Cut(line, ":"); !strings.EqualFold(name, "Upgrade") {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

// expect queues a request that is about to be sent.
func (h *plainHTTP) expect(request *pendingRequest) {
	if len(h.pending) == maxPipelined {
		_ = h.requests.out.Flush()
	}
	select {
	case h.pending <- request:
	case <-h.untracked:
	}
	if h.last == nil {
		h.Background(h.forwardResponses)
	}
	h.last = request
}

// awaitResponses waits until each forwarded request has had its response. It
// returns false if the gateway cannot tell.
func (h *plainHTTP) awaitResponses() bool {
	if h.last == nil {
		return true
	}
	_ = h.requests.out.Flush()
	select {
	case <-h.last.responded:
	case <-h.untracked:
	}
	select {
	case <-h.last.responded:
		return true
	default:
		return false
	}
}

// refuse writes a refusal after the responses that are due, and ends the connection.
func (h *plainHTTP) refuse(refused *refusal) {
	if !h.awaitResponses() { // the refusal could become part of a response
		relay.CloseWrite(h.link.Conn)
		h.LimitIdle()
		_, _ = io.Copy(io.Discard, h.Guest)
		return
	}
	if h.last != nil {
		_ = h.link.Conn.SetReadDeadline(flow.LongAgo())
		<-h.responsesDone
	}
	SendLastResponse(h.Guest, refused.status, "", refused.message)
}
