package e2bhttp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

const (
	defaultMaxBodyBytes = 1 << 20
	smallBodyBytes      = 64 << 10
	bodyTimeout         = 10 * time.Second
)

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func takeBuffer() *bytes.Buffer { return buffers.Get().(*bytes.Buffer) }

func releaseBuffer(b *bytes.Buffer) {
	if b.Reset(); b.Cap() <= smallBodyBytes {
		buffers.Put(b)
	}
}

// readBody reads a whole body, within the profile's limit.
func readBody(r *http.Request, profile network.Profile) ([]byte, error) {
	if r.Body == nil || r.Body == http.NoBody {
		return nil, nil
	}
	limit := profile.MaxBodyBytes
	if limit <= 0 {
		limit = defaultMaxBodyBytes
	}
	if r.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	body := takeBuffer()
	defer releaseBuffer(body)
	if _, err := body.ReadFrom(http.MaxBytesReader(nil, r.Body, limit)); err != nil {
		return nil, readError(err)
	}
	if body.Cap() > smallBodyBytes { // it is not reused
		return body.Bytes(), nil
	}
	return bytes.Clone(body.Bytes()), nil
}

func readError(err error) error {
	var over *http.MaxBytesError
	switch {
	case errors.As(err, &over):
		return tooLarge(over.Limit)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return &Error{Status: http.StatusRequestTimeout, Code: "body_too_slow", Message: "the body did not arrive in time; send it all at once"}
	case errors.Is(err, io.ErrUnexpectedEOF):
		return invalidf("", network.CodeMalformed, "the body was cut short; send all of it")
	}
	return invalidf("", network.CodeMalformed, "the body cannot be read; check its Content-Length or its chunks")
}

func tooLarge(limit int64) error {
	return &Error{
		Status: http.StatusRequestEntityTooLarge, Code: "body_too_large",
		Message: fmt.Sprintf("the body has more than %d bytes; send less", limit),
	}
}

// limitBodyTime stops a slow client from holding a request open, if the server
// has no ReadTimeout. Call it before writing any response, because net/http
// waits for an unread body even to send an error. Call bodyRead after reading
// the body.
func limitBodyTime(w http.ResponseWriter, r *http.Request) (bodyRead func()) {
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	if r.ContentLength == 0 || server == nil || server.ReadTimeout > 0 {
		return func() {}
	}
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout)) // some wrapped writers do not support deadlines
	return func() { _ = control.SetReadDeadline(time.Time{}) }
}
