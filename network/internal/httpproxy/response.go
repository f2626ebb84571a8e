package httpproxy

import (
	"io"
	"maps"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
	"sync"
	"time"
)

// flushDelay is how long written data may wait for what follows it, so that a
// small response takes one write.
const flushDelay = time.Millisecond

type buffer [32 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func (x *exchange) writeInterim(status int, fields textproto.MIMEHeader) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	// The server sends its own 100 when the transport starts to read the body.
	duplicate := status == http.StatusContinue && x.in.ContentLength != 0 && x.in.Header.Get("Expect") != ""
	if x.final || duplicate || !x.in.ProtoAtLeast(1, 1) {
		return nil
	}
	header := x.w.Header()
	own := maps.Clone(header)
	clear(header)
	maps.Copy(header, http.Header(fields))
	x.removeHopByHop(header)
	if x.proxy.ModifyInterim != nil {
		x.proxy.ModifyInterim(header)
	}
	x.w.WriteHeader(status)
	clear(header)
	maps.Copy(header, own)
	return nil
}

func (x *exchange) writeResponse(response *http.Response) {
	status, header := response.StatusCode, x.w.Header()
	hasBody := x.in.Method != http.MethodHead && status != http.StatusNoContent && status != http.StatusNotModified
	addHeaders(header, response.Header)
	if x.in.ProtoMajor == 1 {
		x.fitHTTP1(response, hasBody)
	}
	for _, name := range [...]string{"Content-Length", "Content-Type", "Date"} {
		if _, ok := header[name]; !ok {
			header[name] = nil // or net/http adds one
		}
	}
	if len(response.Trailer) > 0 {
		header.Set("Trailer", strings.Join(slices.Sorted(maps.Keys(response.Trailer)), ", "))
	}
	x.closeIfUploading()
	x.w.WriteHeader(status)
	if !hasBody {
		return
	}
	if err := x.copyBody(response); err != nil {
		x.abort()
	}
	for name, values := range response.Trailer {
		delete(header, name) // or a header of the same name is sent again as a trailer
		if len(values) > 0 {
			header[http.TrailerPrefix+name] = values
		}
	}
}

func addHeaders(to, from http.Header) {
	for name, values := range from {
		if own := to[name]; len(own) > 0 {
			values = slices.Concat(own, values)
		}
		to[name] = values
	}
}

func (x *exchange) fitHTTP1(response *http.Response, hasBody bool) {
	header := x.w.Header()
	// In these cases net/http removes the header, but only under its canonical key.
	keep := func(name string) {
		if values, ok := header[name]; ok {
			header[strings.ToLower(name)] = values
		}
	}
	switch {
	case response.StatusCode == http.StatusNotModified:
		keep("Content-Length")
		keep("Content-Type")
	case response.StatusCode == http.StatusNoContent && header.Get("Content-Length") == "0":
		keep("Content-Length")
	case hasBody && response.ProtoMajor == 2 && (len(response.Trailer) > 0 || acceptsTrailers(x.in)):
		// HTTP/2 can send trailers after a body of known length. HTTP/1.1 needs chunks.
		delete(header, "Content-Length")
	}
}

// copyBody streams the body. It does not flush a response that is known to be
// empty, so one HTTP/2 frame stays one frame, as a gRPC error requires.
func (x *exchange) copyBody(response *http.Response) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	control := http.NewResponseController(x.w)
	var timer *time.Timer
	if response.ContentLength != 0 {
		x.flushPending = true
		timer = time.AfterFunc(flushDelay, func() {
			x.mu.Lock()
			defer x.mu.Unlock()
			if x.flushPending {
				_ = control.Flush()
			}
		})
		defer timer.Stop()
	}
	var total int64
	for {
		n, readErr := response.Body.Read(buf[:])
		total += int64(n)
		var err error
		x.mu.Lock()
		x.flushPending = false
		if n > 0 {
			_, err = x.w.Write(buf[:n])
		}
		switch {
		case err != nil:
		case readErr == io.EOF && (total > 0 || response.ContentLength == 0):
			// The handler's return flushes.
		case readErr == nil && total == response.ContentLength && timer != nil:
			x.flushPending = true // only the end of the stream is left
			timer.Reset(flushDelay)
		default:
			_ = control.Flush()
		}
		x.mu.Unlock()
		switch {
		case err != nil:
			return err
		case readErr == io.EOF:
			return nil
		case readErr != nil:
			return readErr
		}
	}
}

// abort ends a response so that the client cannot take it for a complete one.
func (x *exchange) abort() {
	if !x.in.ProtoAtLeast(1, 1) { // a normal close would mark the end of the body
		if conn, _, err := http.NewResponseController(x.w).Hijack(); err == nil {
			reset(conn)
		}
	}
	if x.in.Context().Value(http.ServerContextKey) != nil { // only a server recovers
		panic(http.ErrAbortHandler)
	}
}
