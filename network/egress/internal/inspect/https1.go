package inspect

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// This file has the steps that HTTPS adds to the loop of http1.go, for requests.

func (i *interception) serveHTTP1(guest net.Conn) {
	h := i.newHTTP1(guest, nil, nil, nil)
	h.secure, h.requests.decrypted, h.responses.decrypted = i, true, true
	defer context.AfterFunc(i.Server.Draining, i.closeIfDraining)()
	var idle *time.Timer
	i.mu.Lock()
	idle = time.AfterFunc(idleTimeout, func() {
		i.mu.Lock()
		active := i.used || len(i.inFlight) > 0
		if i.used = false; active && i.Ctx.Err() == nil {
			idle.Reset(idleTimeout)
		}
		i.mu.Unlock()
		if !active {
			i.Close()
		}
	})
	i.mu.Unlock()
	defer idle.Stop()
	h.serve()
}

// closeIfDraining closes an idle connection once the gateway has begun to shut down.
func (i *interception) closeIfDraining() {
	if i.Server.Draining.Err() == nil {
		return
	}
	i.mu.Lock()
	idle := len(i.inFlight) == 0
	i.mu.Unlock()
	if idle {
		i.Close()
	}
}

// prepareSecure judges a request, and returns the head to send. It connects to the
// server for the first request that is allowed.
func (h *http1) prepareSecure(text string, request *head.Request, pending *pendingRequest) (string, *refusal) {
	i, g := h.secure, pending.grant
	if refused := i.admitWithRule(i.Ctx, g, request); refused != nil {
		return "", refused
	}
	if h.server == nil {
		server, err := i.dialTLS()
		if err != nil {
			return "", i.upstreamFailure(err)
		}
		h.server, h.requests.to, h.responses.from = server, server, server
	}

	edit := headEdit{header: request.Header}
	for name, value := range g.headers {
		edit.set(name, value.Reveal())
	}
	// Host is normalized, because a shared server may route another spelling of the name to another site.
	if host := i.hostHeader(request.Port); request.Header.Get("Host") != host {
		edit.set("Host", host)
	}
	if !pending.isWebSocket && request.Header["Upgrade"] != nil {
		edit.set("Upgrade") // an upgrade is optional, so the request still works
	}
	edit.keepFromProxies(g)
	masks, ok := i.masksFor(g, request.Header)
	if !ok {
		return "", i.outOfMemory()
	}
	if masks != nil {
		// If a server leaves out a body, as it does when it takes a request for HEAD, its next
		// response looks like that body. So a request waits if earlier masks would not do for it.
		if masks != h.lastMasks || request.Header["Range"] != nil {
			h.awaitResponses() // if it fails, nothing more is read from the server
		}
		h.lastMasks = masks
		pending.masked = masks.Prepare(request.Header, edit.mark)
	}
	pending.isHTTP10, h.requests.dropTrailer = request.Version == "HTTP/1.0", g.sets
	return edit.apply(request.Method+" "+request.OriginForm()+" "+request.Version, text), nil
}

// refuseOne responds with a refusal and keeps the connection, if that is simple, to spare
// the guest a handshake. It reports whether it has responded.
func (h *http1) refuseOne(refused *refusal, r *head.Request) bool {
	const maxSkipped = 64 << 10
	if r.Version != "HTTP/1.1" || r.Length == head.Chunked || r.Length > maxSkipped || r.Method == http.MethodConnect ||
		r.Header["Expect"] != nil || httpguts.HeaderValuesContainsToken(r.Header["Connection"], "close") || !h.awaitResponses() {
		return false
	}
	response := errorResponse(refused.status, "", refused.message)
	if r.Method == http.MethodHead {
		response = strings.TrimSuffix(response, refused.message+"\n")
	}
	h.reportRefusal(refused)
	_, _ = io.WriteString(h.guest, response) // a failure shows again in the next read
	_, _ = h.requests.in.Discard(int(max(r.Length, 0)))
	return true
}

// headEdit changes some fields of a head. The others keep their text and order.
type headEdit struct {
	header  map[string][]string // has the new values
	changed []string            // canonical names
}

func (e *headEdit) set(name string, values ...string) {
	e.header[name] = values
	e.mark(name)
}

func (e *headEdit) mark(name string) {
	if !slices.Contains(e.changed, name) {
		e.changed = append(e.changed, name)
	}
}

// keepFromProxies takes a rule's headers out of Connection, where they would tell
// the server's own proxy to remove them.
func (e *headEdit) keepFromProxies(g *grant) {
	if e.header["Connection"] == nil {
		return
	}
	options := strings.Split(strings.Join(e.header["Connection"], ","), ",")
	isRules := func(option string) bool {
		return g.sets(textproto.CanonicalMIMEHeaderKey(textproto.TrimString(option)))
	}
	if slices.ContainsFunc(options, isRules) {
		e.set("Connection", cmp.Or(strings.Join(slices.DeleteFunc(options, isRules), ","), "keep-alive"))
	}
}

// apply returns text with another first line, and with the changed fields.
func (e *headEdit) apply(firstLine, text string) string {
	var out strings.Builder
	out.Grow(len(text) + 128)
	out.WriteString(firstLine)
	_, fields, _ := strings.Cut(text, "\n")
	for line := range strings.Lines(fields) {
		name, _, _ := strings.Cut(line, ":")
		isChanged := func(changed string) bool { return len(name) == len(changed) && strings.EqualFold(name, changed) }
		if line = head.TrimLineEnd(line); line != "" && !slices.ContainsFunc(e.changed, isChanged) {
			out.WriteString("\r\n")
			out.WriteString(line)
		}
	}
	for _, name := range e.changed {
		for _, value := range e.header[name] {
			for _, part := range [...]string{"\r\n", name, ": ", value} {
				out.WriteString(part)
			}
		}
	}
	out.WriteString("\r\n\r\n")
	return out.String()
}

// concludeSecure is conclude for all but a refusal. TLS clients do not half-close, so a
// guest that stops sending has left, and the server must learn that.
func (h *http1) concludeSecure(err error) {
	if errors.Is(err, errUpgraded) {
		if err = copyRecords(h.requests.out, h.requests.in); err == nil {
			err = cmp.Or(h.requests.out.Flush(), io.EOF)
		}
	}
	switch {
	case errors.Is(err, relay.ErrReceiverGone): // the server may have responded to the start of an upload
		h.LimitIdle()
		<-h.responsesDone
		awaitClose(h.guest)
		h.Close()
	case errors.Is(err, io.EOF):
		h.Close()
	case errors.As(err, new(head.FramingError)):
		h.Abort(flow.Denied(h.target.Destination, flow.ReasonRequest))
	default:
		h.Abort(nil)
	}
}
