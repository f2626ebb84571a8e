package inspect

import (
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/mask"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// maxPipelined bounds the requests of one connection that wait for a response.
const maxPipelined = 64

// http1 is an HTTP/1 connection whose requests are judged one by one, and go over one
// connection to one server. One goroutine reads the guest, and another the server.
//
// Without TLS, requests and responses pass unchanged. The gateway follows the responses
// only to know when it can write a refusal, and whether the server has accepted a WebSocket.
type http1 struct {
	*connection
	guest, server       net.Conn
	link                dial.Link     // without TLS
	secure              *interception // with TLS
	requests, responses *httpStream
	pending             chan *pendingRequest
	last                *pendingRequest
	lastMasks           *mask.Set     // those of last
	untracked           chan struct{} // closed when the gateway no longer follows the responses
	responsesDone       chan struct{} // closed when the goroutine for responses has ended
	// next is set if the guest's connection also carries requests for other servers.
	next NextRequest
}

type pendingRequest struct {
	grant               *grant
	isHead, isWebSocket bool
	upgraded            bool // set before responded is closed
	responded           chan struct{}

	// These are for HTTPS.
	masked   mask.Exchange // zero if there is nothing to hide
	isHTTP10 bool
}

func (r *pendingRequest) expectsBody(status int) bool {
	return !r.isHead && status != http.StatusNoContent && status != http.StatusNotModified
}

// errUpgraded ends the inspection of a connection that has become a WebSocket.
var errUpgraded = errors.New("switched to a WebSocket")

// errOtherServer stands for a request that http1.next has kept.
var errOtherServer = errors.New("the request is not for this server")

func (c *connection) newHTTP1(guest, server net.Conn, fromGuest, fromServer []byte) *http1 {
	return &http1{
		connection: c, guest: guest, server: server,
		requests: c.newHTTPStream(server, guest, fromGuest), responses: c.newHTTPStream(guest, server, fromServer),
		pending: make(chan *pendingRequest, maxPipelined), untracked: make(chan struct{}), responsesDone: make(chan struct{}),
	}
}

func (c *connection) newPlainHTTP(l dial.Link) *http1 {
	fromGuest, fromServer := c.TakeFirstBytes()
	h := c.newHTTP1(c.Guest, l.Conn, fromGuest, fromServer)
	h.link, h.responses.passesAll = l, true
	return h
}

// serve reports whether the guest's connection can go on to another server.
func (h *http1) serve() (more bool) {
	defer h.endGrants()
	defer h.requests.section.end()
	defer h.responses.section.end()
	var refused *refusal
	var err error
	for refused == nil && err == nil {
		refused, err = h.forwardRequest()
	}
	if errors.Is(err, errOtherServer) {
		return h.leaveServer()
	}
	h.conclude(refused, err)
	return false
}

// conclude serves the rest of a connection whose last request ended with refused or err.
func (h *http1) conclude(refused *refusal, err error) {
	c := h.connection
	_ = h.requests.out.Flush()
	switch {
	case refused != nil:
		c.reportRefusal(refused)
		h.refuse(refused)
	case h.secure != nil:
		h.concludeSecure(err)
	case errors.Is(err, errUpgraded):
		<-h.responsesDone
		c.FromGuest, c.FromServer = h.requests.unread(), h.responses.unread()
		c.Relay(h.server)
	case errors.Is(err, io.EOF), errors.Is(err, relay.ErrReceiverGone):
		relay.CloseWrite(h.server)
		if c.guestHalfClosed(); errors.Is(err, relay.ErrReceiverGone) {
			c.LimitIdle()
		}
	default:
		c.Abort(nil)
		if errors.As(err, new(head.FramingError)) {
			c.Report(flow.Outcome{Err: flow.Denied(h.target.Destination, flow.ReasonRequest)})
		}
	}
	if h.last != nil {
		<-h.responsesDone
	}
}

// guestHalfClosed lets a guest that still acknowledges probes wait for a response as long as it likes.
func (c *connection) guestHalfClosed() {
	if !relay.CanProbe(c.Guest) {
		c.LimitIdle()
	}
}

// readHead returns the head of the next request.
func (h *http1) readHead() (text string, err error) {
	if h.last != nil && h.secure != nil && h.secure.oneRequest {
		if _, err = io.Copy(io.Discard, h.requests.in); err != nil {
			return "", err
		}
		h.guestHalfClosed()
		h.awaitResponses()
		return "", io.EOF
	}
	for err == nil && head.TrimLineEnd(text) == "" { // old clients send an empty line after a body
		text, err = h.requests.readSection()
	}
	if h.last == nil || h.next == nil || err != nil && !errors.Is(err, head.ErrTooLarge) {
		return text, err
	}
	if text, same := h.next(text, err); same {
		return text, nil
	}
	return "", errOtherServer
}

// forwardRequest reads one request, and forwards or refuses it. It returns a
// head.FramingError only if a part of the request has been forwarded.
func (h *http1) forwardRequest() (*refusal, error) {
	text, err := h.readHead()
	switch {
	case errors.Is(err, head.ErrTooLarge):
		return refusalOfForm(h.target, h.target.Host, http.StatusRequestHeaderFieldsTooLarge, err.Error()), nil
	case errors.Is(err, errNoMemory):
		return h.outOfMemory(), nil
	case err != nil:
		return nil, err
	}
	request, err := head.ParseRequest(text)
	if err != nil {
		return refusalOfForm(h.target, h.target.Host, http.StatusBadRequest, "the gateway cannot check this request: "+err.Error()), nil
	}
	pending := &pendingRequest{grant: h.newGrant(), isHead: request.Method == http.MethodHead, isWebSocket: isWebSocket(request.Header), responded: make(chan struct{})}
	var refused *refusal
	switch {
	case !pending.grant.take(grantBytes + len(text)): // it keeps parts of the text
		refused = h.outOfMemory()
	case h.secure != nil:
		text, refused = h.prepareSecure(text, &request, pending)
	default:
		text, refused = h.preparePlain(text, &request, pending)
	}
	if refused != nil {
		if h.release(pending); h.secure != nil && refused.justThisRequest && h.refuseOne(refused, &request) {
			return nil, nil
		}
		return refused, nil
	}
	h.expect(pending)
	h.requests.forward(text)
	if err := h.requests.copyBody(request.Length); err != nil {
		return nil, err
	}
	h.requests.dropTrailer = nil // it keeps the grant in memory
	// Only the response tells whether the next bytes are a request or a frame.
	if pending.isWebSocket && h.awaitResponses() && pending.upgraded {
		return nil, errUpgraded
	}
	return nil, nil
}

// release ends the grant of a request that has been refused, or has had its response.
func (h *http1) release(request *pendingRequest) {
	h.unpin(request.grant)
	request.grant.end()
	request.grant = nil // an idle connection must not keep what is no longer counted
}

// preparePlain judges a request, and returns the head to send.
func (h *http1) preparePlain(text string, request *head.Request, pending *pendingRequest) (string, *refusal) {
	if refused := h.admit(pending.grant, request); refused != nil {
		return "", refused
	}
	received := len(text)
	if !isWebSocket(request.Header) && request.Header["Upgrade"] != nil { // an upgrade is optional, so the request still works
		text = head.WithoutFields(text, head.Named("Upgrade"))
	}
	text = h.link.ForServer(request, text)
	h.Added += len(text) - received
	return text, nil
}

// expect queues a request that is about to be sent.
func (h *http1) expect(request *pendingRequest) {
	if len(h.pending) == maxPipelined {
		_ = h.requests.out.Flush()
	}
	select {
	case h.pending <- request:
	case <-h.untracked:
	}
	if h.last == nil && h.secure != nil {
		h.Background(h.forwardSecureResponses)
	} else if h.last == nil {
		h.Background(h.forwardResponses)
	}
	h.last = request
}

// awaitResponses waits until each forwarded request has had its response. It
// returns false if the gateway cannot tell.
func (h *http1) awaitResponses() bool {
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
func (h *http1) refuse(refused *refusal) {
	if !h.awaitResponses() { // the refusal could become part of a response
		relay.CloseWrite(h.server)
		h.LimitIdle()
		_, _ = io.Copy(io.Discard, h.guest)
		return
	}
	if h.last != nil {
		_ = h.server.SetReadDeadline(flow.LongAgo())
		<-h.responsesDone
	}
	SendLastResponse(h.guest, refused.status, "", refused.message)
}
