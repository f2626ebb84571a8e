package inspect

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// errUntracked means that the gateway cannot tell where a response ends.
const errUntracked = head.FramingError("the response has no known end")

func (h *http1) forwardResponses() {
	defer close(h.responsesDone)
	var err error
	for err == nil {
		err = h.forwardResponse()
	}
	close(h.untracked)
	_ = h.responses.out.Flush()
	if errors.As(err, new(head.FramingError)) {
		if _, err = h.responses.Write(h.responses.unread()); err == nil {
			err = h.Pump(h.Guest, h.server)
		}
	}
	switch {
	case errors.Is(err, errUpgraded), errors.Is(err, os.ErrDeadlineExceeded): // the request side takes over
	case err == nil, errors.Is(err, io.EOF):
		relay.CloseWrite(h.Guest)
		h.SetDelivered()
		h.LimitIdle()
	default:
		h.Abort(nil)
	}
}

// forwardResponse forwards one final response, and the 1xx responses before it.
func (h *http1) forwardResponse() error {
	if h.next != nil {
		if err := h.awaitRequestedBytes(); err != nil {
			return err
		}
	}
	response, err := h.readResponseHead()
	if err != nil {
		return err
	}
	var request *pendingRequest
	select {
	case request = <-h.pending:
	default:
		return errUntracked
	}
	for response.status/100 == 1 && response.status != http.StatusSwitchingProtocols {
		if response, err = h.readResponseHead(); err != nil {
			return err
		}
	}
	switch {
	case response.status == http.StatusSwitchingProtocols:
		if request.upgraded = request.isWebSocket && isWebSocket(response.header); !request.upgraded {
			return errUntracked
		}
	case request.expectsBody(response.status):
		length, err := head.BodyLength(response.header, response.version)
		if err != nil || length == head.Unstated {
			return errUntracked
		}
		if err := h.responses.copyBody(length); err != nil {
			return err
		}
	}
	if !request.upgraded {
		h.release(request) // before the guest has the end of the response, and can act on it
	}
	if err := h.responses.out.Flush(); err != nil {
		return err
	}
	close(request.responded)
	if request.upgraded {
		return errUpgraded
	}
	return nil
}

// awaitRequestedBytes ends the server's stream at bytes that no request asked for.
// The guest could take them for another server's response (RFC 9112, section 6.3), and
// over TLS they could echo a credential.
func (h *http1) awaitRequestedBytes() error {
	for {
		first, err := h.responses.in.Peek(1)
		switch {
		case err != nil:
			return err
		case head.IsLineEnd(first[0]): // some servers send an empty line after a body
			_, _ = h.responses.in.Discard(1)
		case len(h.pending) > 0:
			return nil
		default:
			relay.CloseWrite(h.server) // so that no request is sent whose response would be lost
			return io.EOF
		}
	}
}

type responseHead struct {
	text, version string
	status        int
	header        http.Header
}

func (h *http1) readResponseHead() (r responseHead, err error) {
	for head.TrimLineEnd(r.text) == "" {
		// A server that does not speak HTTP may never send an empty line.
		if first, err := h.responses.in.Peek(1); err == nil && first[0] != 'H' && !head.IsLineEnd(first[0]) {
			return r, errUntracked
		} else if err != nil {
			return r, err
		}
		if r.text, err = h.responses.readSection(); err != nil {
			return r, err
		}
	}
	line, fields, _ := strings.Cut(r.text, "\n")
	version, rest, _ := strings.Cut(head.TrimLineEnd(line), " ")
	code, _, _ := strings.Cut(rest, " ")
	if r.status, err = strconv.Atoi(code); err != nil || r.status < 100 || r.status > 999 || version != "HTTP/1.1" && version != "HTTP/1.0" {
		return r, errUntracked
	}
	r.version = version
	r.header, _ = head.ParseFields(fields) // a malformed line is the guest's concern
	return r, nil
}
