package egress

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/network"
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
	link                link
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

func (c *connection) inspectPlainHTTP(l link) {
	h := c.newPlainHTTP(l)
	var refused *refusal
	var err error
	for refused == nil && err == nil {
		refused, err = h.forwardRequest()
	}
	h.conclude(refused, err)
}

func (c *connection) newPlainHTTP(l link) *plainHTTP {
	h := &plainHTTP{
		connection: c, link: l,
		requests: c.newHTTPStream(l.conn, c.guest, c.fromGuest), responses: c.newHTTPStream(c.guest, l.conn, c.fromServer),
		pending: make(chan *pendingRequest, maxPipelined), untracked: make(chan struct{}), responsesDone: make(chan struct{}),
	}
	c.fromGuest, c.fromServer = nil, nil
	return h
}

// conclude serves the rest of a connection whose last request ended with refused or err.
func (h *plainHTTP) conclude(refused *refusal, err error) {
	c, l := h.connection, h.link
	_ = h.requests.out.Flush()
	switch {
	case refused != nil:
		c.report(refused.destination, refused.decision)
		h.refuse(refused)
	case errors.Is(err, errUpgraded):
		c.fromGuest, c.fromServer = h.requests.unread(), h.responses.unread()
		c.relay(l.conn)
	case errors.Is(err, io.EOF), errors.Is(err, errReceiverGone):
		closeWrite(l.conn)
		// A guest that still acknowledges probes may wait for a response as long as it likes.
		if errors.Is(err, errReceiverGone) || !canProbe(c.guest) {
			c.watchdog.limitIdle()
		}
	default:
		c.abort(nil)
		if errors.As(err, new(framingError)) {
			c.report(l.route.Destination, network.Decision{Reason: ReasonRequest})
		}
	}
	if h.last != nil {
		<-h.responsesDone
	}
}

// forwardRequest reads one request, and forwards or refuses it. It returns a
// framingError only if a part of the request has been forwarded.
func (h *plainHTTP) forwardRequest() (*refusal, error) {
	head, err := h.requests.readSection()
	switch {
	case errors.Is(err, errHeadTooLarge):
		return refusalOfForm(h.link.route, h.link.route.Host, http.StatusRequestHeaderFieldsTooLarge, err.Error()), nil
	case err != nil || trimLineEnd(head) == "": // old clients send an empty line after a body
		return nil, err
	}
	return h.forwardWithHead(head)
}

// forwardWithHead is forwardRequest for a request whose head has been read.
func (h *plainHTTP) forwardWithHead(head string) (*refusal, error) {
	request, length, err := parseRequest(head)
	if err != nil {
		return refusalOfForm(h.link.route, h.link.route.Host, http.StatusBadRequest, "the gateway cannot check this request: "+err.Error()), nil
	}
	h.trackUpgrade(request)
	if refused := h.judgeRequest(h.policy(), h.link.route, request); refused != nil {
		h.untrackUpgrade()
		return refused, nil
	}
	webSocket := isWebSocket(request.header)
	if !webSocket && request.header["Upgrade"] != nil {
		head = withoutUpgrade(head) // an upgrade is optional, so the request still works
	}
	h.expect(&pendingRequest{isHead: request.method == http.MethodHead, isWebSocket: webSocket, responded: make(chan struct{})})
	h.requests.forward(head)
	if err := h.requests.copyBody(length); err != nil {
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

func parseRequest(head string) (request requestInfo, length int64, err error) {
	if crlf := strings.Count(head, "\r\n"); crlf > 0 && crlf != strings.Count(head, "\n") {
		return request, 0, framingError("some lines end with CRLF and others with LF")
	}
	line, fields, _ := strings.Cut(head, "\n")
	method, rest, _ := strings.Cut(trimLineEnd(line), " ")
	target, version, _ := strings.Cut(rest, " ")
	isControl := func(r rune) bool { return r < ' ' || r == 0x7f }
	if !httpguts.ValidHeaderFieldName(method) || target == "" || strings.ContainsFunc(target, isControl) || version != "HTTP/1.1" && version != "HTTP/1.0" {
		return request, 0, framingError("the request line is not HTTP/1.0 or HTTP/1.1")
	}
	header, err := parseFields(fields)
	if err != nil {
		return request, 0, err
	}
	if err := checkConnectionOptions(header); err != nil {
		return request, 0, err
	}

	request = requestInfo{method: method, header: header}
	request.path, _, _ = strings.Cut(target, "?")
	if hosts := header["Host"]; len(hosts) == 1 {
		request.host = network.NormalizeHost(hosts[0])
		_, request.port, _ = net.SplitHostPort(hosts[0])
	}
	if target[0] != '/' && target != "*" { // an absolute URL, whose host a server prefers
		if absolute, err := url.Parse(target); err == nil && network.NormalizeHost(absolute.Host) == request.host {
			request.path, request.port = pathOfURL(request.path), cmp.Or(absolute.Port(), request.port)
		} else {
			request.host = ""
		}
	}
	length, err = bodyLength(header, version)
	return request, length, err
}

// checkConnectionOptions refuses a request that a proxy would change in meaning,
// because a proxy removes the headers that Connection names.
func checkConnectionOptions(header http.Header) error {
	for _, name := range [...]string{"Host", "Content-Length", "Transfer-Encoding"} {
		if httpguts.HeaderValuesContainsToken(header["Connection"], name) {
			return framingError("Connection must not name " + name)
		}
	}
	return nil
}

// pathOfURL returns all that follows the host, as it is written. Package url would
// drop a fragment, which some servers read as a part of the path.
func pathOfURL(absolute string) string {
	_, rest, _ := strings.Cut(absolute, "//")
	if start := strings.IndexAny(rest, "/#"); start >= 0 {
		return rest[start:]
	}
	return "/"
}

func withoutUpgrade(head string) string {
	var kept strings.Builder
	for line := range strings.Lines(head) {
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
		h.background(h.forwardResponses)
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
		closeWrite(h.link.conn)
		h.watchdog.limitIdle()
		_, _ = io.Copy(io.Discard, h.guest)
		return
	}
	if h.last != nil {
		_ = h.link.conn.SetReadDeadline(longAgo())
		<-h.responsesDone
	}
	h.sendHTTPError(refused.status, refused.message)
}
