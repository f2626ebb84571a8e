package e2bhttp

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
)

// A client that does not accept writeChunk bytes within writeTimeout is disconnected.
const (
	writeChunk   = 64 << 10
	writeTimeout = 15 * time.Second
)

func reply[T any](x *exchange, status int, body T) error {
	text := takeBuffer()
	defer releaseBuffer(text)
	if err := wire.Encode(text, &body); err != nil {
		return fmt.Errorf("encode the response: %w", err)
	}
	x.begin(status)
	_ = x.write(text.Bytes()) // it fails only if the client is gone
	return nil
}

func writeJSONHeader(w http.ResponseWriter, status int) {
	// "<" is not escaped, and responses contain tokens and header values.
	header, values := w.Header(), []string{"application/json", "nosniff", "no-store"}
	header["Content-Type"], header["X-Content-Type-Options"], header["Cache-Control"] = values[0:1:1], values[1:2:2], values[2:3:3]
	w.WriteHeader(status)
}

// exposeHeaders lets a script read these headers, if its origin is allowed. A host's
// own CORS middleware may not know them.
func exposeHeaders(header http.Header, names ...string) {
	const expose = "Access-Control-Expose-Headers"
	for _, name := range names {
		exposed := header.Values(expose)
		if header.Get("Access-Control-Allow-Origin") != "" && !strings.Contains(strings.Join(exposed, ","), name) {
			header.Set(expose, strings.Join(append(exposed, name), ","))
		}
	}
}

// begin sends the header of a JSON response. No error response can follow.
func (x *exchange) begin(status int) {
	x.status = status
	writeJSONHeader(x.w, status)
}

func (x *exchange) begun() bool { return x.status != 0 }

// write sends a part of the body. If the server has no WriteTimeout, write sets
// deadlines, so that a client that does not read cannot hold memory.
func (x *exchange) write(text []byte) error {
	server, _ := x.r.Context().Value(http.ServerContextKey).(*http.Server)
	for chunk := range slices.Chunk(text, writeChunk) {
		if server != nil && server.WriteTimeout <= 0 {
			x.limitWriteTime()
		}
		if _, err := x.w.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}

// abort makes a response that has begun fail at the client. If the writer has no
// deadlines, the client still gets incomplete JSON.
func (x *exchange) abort() { x.setWriteDeadline(time.Unix(1, 0)) }

func (x *exchange) limitWriteTime() { x.setWriteDeadline(time.Now().Add(writeTimeout)) }

func (x *exchange) setWriteDeadline(deadline time.Time) {
	_ = http.NewResponseController(x.w).SetWriteDeadline(deadline) // some wrapped writers do not support deadlines
}
