package inspect

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"strconv"

	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// This file has the steps that HTTPS adds to the loop of http1.go, for responses. A
// response may echo a credential, so no byte passes that has not been parsed.

// noResponse is the error for a request whose response has not begun.
type noResponse struct{ error }

func (e noResponse) Unwrap() error { return e.error }

func (h *http1) forwardSecureResponses() {
	defer close(h.responsesDone)
	err := h.awaitRequestedBytes()
	if err != nil { // later, the server may just have closed an idle connection, and clients know to try again
		err = noResponse{err}
	}
	for err == nil {
		if err = h.forwardSecureResponse(<-h.pending); err == nil {
			h.secure.closeIfDraining()
			err = h.awaitRequestedBytes()
		}
	}
	defer close(h.untracked)
	_ = h.responses.out.Flush()
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, net.ErrClosed): // the request side takes over
		return
	case errors.As(err, new(noResponse)):
		refused := h.secure.upstreamFailure(err)
		h.reportRefusal(refused)
		writeLastResponse(h.guest, refused.status, "", refused.message)
	case !errors.Is(err, io.EOF):
		h.Abort(nil)
		return
	}
	relay.CloseWrite(h.guest)
	relay.CloseWrite(h.Guest)
	h.SetDelivered()
	// The guest's own close ends the flow. Until then, a request of its must not reach the server.
	_ = h.server.Close()
	h.LimitIdle()
}

// forwardSecureResponse returns io.EOF after a response that ends the connection.
func (h *http1) forwardSecureResponse(request *pendingRequest) error {
	response, err := h.readResponseHead()
	for err == nil && response.status/100 == 1 && response.status != http.StatusSwitchingProtocols {
		h.sendHead(response, request)
		response, err = h.readResponseHead()
	}
	if err != nil {
		return noResponse{err}
	}
	if response.status == http.StatusSwitchingProtocols {
		return h.forwardWebSocket(response, request)
	}
	var length int64
	if request.expectsBody(response.status) {
		if length, err = head.BodyLength(response.header, response.version); err != nil {
			return noResponse{err}
		}
	}
	endsConnection := length == head.Unstated
	switch {
	case request.masked.Set != nil:
		endsConnection, err = h.forwardMasked(response, length, request)
	case endsConnection:
		h.sendHead(response, request)
		err = copyRecords(h.responses.out, h.responses.in)
	default:
		h.sendHead(response, request)
		err = h.responses.copyBody(length)
	}
	if errors.Is(err, io.EOF) && !errors.As(err, new(noResponse)) {
		return io.ErrUnexpectedEOF
	} else if err != nil {
		return err
	}
	h.retire(request.grant) // before the guest has the end of the response, and can act on it
	if err := h.responses.out.Flush(); err != nil {
		return err
	}
	if h.release(request); endsConnection || h.secure.oneRequest {
		return io.EOF
	}
	close(request.responded)
	return nil
}

// sendHead removes Alt-Svc, because no rule applies over HTTP/3, or on another port.
func (h *http1) sendHead(response responseHead, request *pendingRequest) {
	out := h.responses.out
	switch {
	case request.masked.Set != nil:
		request.masked.Header(response.header)
		writeHead(out, response.version, response.status, response.header)
	case response.header["Alt-Svc"] != nil:
		_, _ = out.WriteString(head.WithoutFields(response.text, head.Named("Alt-Svc")))
	default:
		_, _ = out.WriteString(response.text) // the next flush reports a failure
	}
}

// writeHead does not repeat the server's reason phrase, which could hold anything.
func writeHead(out *bufio.Writer, version string, status int, header http.Header) {
	delete(header, "Alt-Svc")
	for _, part := range [...]string{version, " ", strconv.Itoa(status), " ", http.StatusText(status), "\r\n"} {
		_, _ = out.WriteString(part)
	}
	writeFields(out, header)
}

func writeFields(out *bufio.Writer, header http.Header) {
	for name, values := range header {
		for _, value := range values {
			for _, part := range [...]string{name, ": ", value, "\r\n"} {
				_, _ = out.WriteString(part)
			}
		}
	}
	_, _ = out.WriteString("\r\n")
}

func (h *http1) forwardWebSocket(response responseHead, request *pendingRequest) error {
	if !request.isWebSocket || !isWebSocket(response.header) {
		return noResponse{errUntracked}
	}
	h.sendHead(response, request)
	request.upgraded = true
	close(request.responded)
	var frames io.Reader = h.responses.in
	if request.masked.Set != nil {
		frames = request.masked.WebSocket(frames)
	}
	if err := copyRecords(h.responses.out, frames); err != nil {
		return err
	}
	return io.EOF
}

// forwardMasked sends a response with the framing that its masked body needs.
func (h *http1) forwardMasked(from responseHead, length int64, request *pendingRequest) (endsConnection bool, _ error) {
	response := &http.Response{StatusCode: from.status, Header: from.header, ContentLength: max(length, -1), Body: http.NoBody}
	if length != 0 {
		response.Body = h.responses.newBody(length, &response.Trailer)
	}
	if err := maskResponse(request.masked, request.grant, response); err != nil {
		return false, noResponse{err}
	}
	out := h.responses.out
	chunked := response.ContentLength < 0 && length != head.Unstated && !request.isHTTP10 && from.version != "HTTP/1.0"
	switch endsConnection = length == head.Unstated || response.ContentLength < 0 && !chunked; {
	case chunked:
		response.Header["Transfer-Encoding"] = []string{"chunked"}
	case endsConnection:
		response.Header["Connection"] = []string{"close"}
		fallthrough
	case length != 0:
		delete(response.Header, "Transfer-Encoding")
	}
	writeHead(out, from.version, response.StatusCode, response.Header)
	if !chunked {
		return endsConnection, copyRecords(out, response.Body)
	}
	chunks := httputil.NewChunkedWriter(out)
	if err := copyRecords(chunks, response.Body); err != nil {
		return false, err
	}
	_ = chunks.Close()
	writeFields(out, response.Trailer)
	return false, nil
}

// body reads the content of a message. It fails if that is cut short.
type body struct {
	stream  *httpStream
	left    int64     // or head.Unstated
	chunks  io.Reader // if the body has them
	trailer *http.Header
}

func (s *httpStream) newBody(length int64, trailer *http.Header) *body {
	b := &body{stream: s, left: length, trailer: trailer}
	if length == head.Chunked {
		b.chunks = httputil.NewChunkedReader(s.in)
	}
	return b
}

func (b *body) Read(p []byte) (n int, err error) {
	switch {
	case b.left == 0:
		return 0, io.EOF
	case b.left == head.Unstated:
		return b.stream.in.Read(p)
	case b.chunks == nil:
		n, err = b.stream.in.Read(p[:min(int64(len(p)), b.left)])
		if b.left -= int64(n); b.left == 0 {
			return n, io.EOF
		}
	default:
		if n, err = b.chunks.Read(p); !errors.Is(err, io.EOF) {
			return n, err
		}
		var section string
		if section, err = b.stream.readSection(); err == nil {
			b.left = 0
			*b.trailer, _ = head.ParseFields(section)
			return n, io.EOF
		}
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (*body) Close() error { return nil }
