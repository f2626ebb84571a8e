package httpproxy

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
)

func (x *exchange) newRequest(ctx context.Context) *http.Request {
	in := x.in
	out := (&http.Request{
		Method: in.Method, Host: in.Host, Header: in.Header.Clone(), ContentLength: in.ContentLength,
		URL:   &url.URL{Path: in.URL.Path, RawPath: in.URL.RawPath, RawQuery: in.URL.RawQuery, ForceQuery: in.URL.ForceQuery},
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
	}).WithContext(ctx)
	if out.Header == nil {
		out.Header = http.Header{}
	}
	x.removeHopByHop(out.Header)
	if acceptsTrailers(in) {
		out.Header.Set("Te", "trailers")
	}
	if protocol := upgradeProtocol(in.Header); protocol != "" {
		out.Header.Set("Connection", "Upgrade")
		out.Header.Set("Upgrade", protocol)
	}
	if agents := out.Header["User-Agent"]; len(agents) != 1 {
		// The transport sends only the first value, and its own if there is no key.
		out.Header["User-Agent"] = []string{strings.Join(agents, ", ")}
	}
	if in.Body == nil || in.ContentLength == 0 && len(in.Trailer) == 0 {
		keepEmptyBody(in, out)
	} else {
		x.attachBody(out)
	}
	return out
}

// keepEmptyBody sends "Content-Length: 0" only if the client did. Left alone,
// the transport decides by the method.
func keepEmptyBody(in, out *http.Request) {
	_, sent := in.Header["Content-Length"]
	added := in.Method == http.MethodPost || in.Method == http.MethodPut || in.Method == http.MethodPatch
	switch {
	case sent && !added:
		out.Header["content-length"] = []string{"0"} // HTTP/1 filters only the canonical key
	case added && !sent:
		out.Body, out.ContentLength, out.TransferEncoding = io.NopCloser(http.NoBody), -1, []string{"identity"}
	}
}

func (x *exchange) attachBody(out *http.Request) {
	in := x.in
	if in.ProtoMajor == 1 {
		// Otherwise net/http discards the rest of the body when the response starts.
		_ = http.NewResponseController(x.w).EnableFullDuplex()
	}
	x.body.exchange, out.Body = x, &x.body
	x.body.unfinished.Store(true)
	if in.ContentLength > 0 && len(in.Trailer) == 0 {
		return
	}
	// HTTP/1.1 has trailers only after chunks. HTTP/2 ignores this field.
	out.TransferEncoding = []string{"chunked"}
	out.Trailer = http.Header{}
	x.body.trailer = out.Trailer
	x.body.copyTrailer() // the declared names, which have no values yet
}

// requestBody passes the client's body, and then its trailers, to the transport.
type requestBody struct {
	exchange   *exchange
	trailer    http.Header
	unfinished atomic.Bool
	stopped    atomic.Bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	if b.stopped.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.exchange.in.Body.Read(p)
	if err == io.EOF && b.unfinished.Swap(false) && b.trailer != nil {
		b.copyTrailer()
	}
	return n, err
}

func (b *requestBody) copyTrailer() {
	drop := b.exchange.proxy.DropTrailer
	for name, values := range b.exchange.in.Trailer {
		if drop == nil || !drop(name) {
			b.trailer[name] = values
		}
	}
}

// Close leaves an HTTP/1 body to the server, because closing it would wait for
// the client to send the rest. Closing an HTTP/2 body wakes a blocked Read, which
// the transport waits for.
func (b *requestBody) Close() error {
	b.stop()
	if in := b.exchange.in; in.ProtoMajor == 2 {
		return in.Body.Close()
	}
	return nil
}

// stop refuses further reads. The transport can outlive the handler.
func (b *requestBody) stop() { b.stopped.Store(true) }

// closeIfUploading tells an HTTP/1 client that no request can follow this one,
// because part of its body may stay unread.
func (x *exchange) closeIfUploading() {
	if x.in.ProtoMajor == 1 && x.body.unfinished.Load() {
		x.w.Header().Set("Connection", "close")
	}
}
