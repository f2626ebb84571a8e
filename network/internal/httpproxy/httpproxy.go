// Package httpproxy forwards HTTP requests for the egress gateway and the
// ingress proxy. Unlike [net/http/httputil.ReverseProxy], it keeps the request
// target byte for byte, passes undeclared trailers, keeps a response of one
// HTTP/2 frame in one frame, and adds no header.
package httpproxy

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"
)

// Proxy says how to forward a request. It is cheap enough to make for each one.
type Proxy struct {
	// Context, if set, replaces the request's, from which it must be derived. A copy
	// of the request with another context would not get undeclared trailers.
	Context context.Context
	// Transport must have DisableCompression set. Its HTTP/1 connections must be
	// wrapped with [HTTP1Conn].
	Transport http.RoundTripper
	// Rewrite must set out.URL.Scheme and out.URL.Host. It may change Host, Header
	// and the URL's Path, RawPath and RawQuery. Hop-by-hop headers are already
	// removed, so a client cannot use Connection to remove what Rewrite adds.
	Rewrite func(out *http.Request)
	// DropTrailer, if set, reports which of the request's trailers to remove.
	DropTrailer func(name string) bool
	// Around, if set, is called instead of send, which it may call any number of times.
	Around func(out *http.Request, send Send) (*http.Response, error)
	// ModifyInterim, if set, may change the headers of a 1xx response other than 101.
	ModifyInterim func(http.Header)
	// CountHead, if set, is given each part of an HTTP/1 response's head before the
	// transport parses it. An error fails the request.
	CountHead func(part []byte) error
	// KeepProxyAuth passes Proxy-Authorization and Proxy-Authenticate, for a proxy
	// that the client does not know about.
	KeepProxyAuth bool
}

// Send sends a request to the server, with the Transport.
type Send func(out *http.Request) (*http.Response, error)

// Forward sends r upstream and writes the response to w, adding to the headers
// that w already has. If it returns an error, the caller must write a response.
// The error may quote the server. If the body of the response is cut short,
// Forward panics with [http.ErrAbortHandler].
func (p *Proxy) Forward(w http.ResponseWriter, r *http.Request) error {
	x := &exchange{ctx: cmp.Or(p.Context, r.Context()), proxy: p, w: w, in: r}
	x.trace = httptrace.ClientTrace{GotConn: x.gotConn, Got1xxResponse: x.writeInterim, PutIdleConn: x.putIdleConn}
	ctx, cancel := x.ctx, func() {}
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		ctx, cancel = context.WithCancel(ctx)
	}
	defer cancel()
	out := x.newRequest(ctx)
	defer x.body.stop()
	p.Rewrite(out)

	var response *http.Response
	var err error
	if p.Around != nil {
		response, err = p.Around(out, x.send)
	} else {
		response, err = x.send(out)
	}
	x.mu.Lock()
	x.final = true
	x.mu.Unlock()
	if err != nil {
		x.closeIfUploading()
		return err
	}
	defer func() {
		// Closing an HTTP/2 response waits for the upload, which may be blocked in a
		// read from an HTTP/1 client that is waiting for the end of this response.
		if x.body.unfinished.Load() {
			cancel()
		}
		_ = response.Body.Close()
	}()
	if response.StatusCode == http.StatusSwitchingProtocols {
		return x.switchProtocols(out, response)
	}
	x.removeHopByHop(response.Header)
	x.writeResponse(response)
	return nil
}

func (x *exchange) send(out *http.Request) (*http.Response, error) {
	out = out.WithContext(httptrace.WithClientTrace(out.Context(), &x.trace))
	x.keepTarget(out)
	response, err := x.proxy.Transport.RoundTrip(out)
	if conn := x.http1.Load(); conn != nil {
		conn.headFor.CompareAndSwap(x, nil) // the connection may have its next request already
		if err == nil {
			conn.expectBody(response)
		}
	}
	return response, err
}

// exchange is one request and its response.
type exchange struct {
	ctx       context.Context
	w         http.ResponseWriter
	in        *http.Request
	proxy     *Proxy
	body      requestBody
	trace     httptrace.ClientTrace
	fitTarget func(upstream net.Conn)   // nil for most targets
	http1     atomic.Pointer[http1Conn] // nil if the server speaks HTTP/2

	mu           sync.Mutex // guards w against the transport and the flush timer
	final        bool       // no more interim responses may be written
	flushPending bool
}

func (x *exchange) removeHopByHop(header http.Header) {
	for _, value := range header["Connection"] {
		for name := range strings.SplitSeq(value, ",") {
			header.Del(textproto.TrimString(name))
		}
	}
	for _, name := range [...]string{"Connection", "Proxy-Connection", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade"} {
		delete(header, name)
	}
	if !x.proxy.KeepProxyAuth {
		delete(header, "Proxy-Authorization")
		delete(header, "Proxy-Authenticate")
	}
}

func upgradeProtocol(header http.Header) string {
	if !httpguts.HeaderValuesContainsToken(header["Connection"], "Upgrade") {
		return ""
	}
	return header.Get("Upgrade")
}

func acceptsTrailers(r *http.Request) bool {
	return httpguts.HeaderValuesContainsToken(r.Header["Te"], "trailers")
}
