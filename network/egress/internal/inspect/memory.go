package inspect

import (
	"bytes"
	"context"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
)

// What inspection counts against a sandbox's memory. Package dial counts TLS to servers.
const (
	// tlsServerBytes covers the buffers of a connection whose TLS is terminated.
	tlsServerBytes = 64 << 10
	// uploadWindow is what a guest may send ahead on one HTTP/2 connection.
	uploadWindow = 256 << 10
	// A request that net/http serves has a goroutine. Once it is sent, it has more, and a copy buffer.
	waitingBytes, sendingBytes = 12 << 10, 48 << 10
	// Each such request also has a window, which a server may fill whether or not the
	// guest reads. A window limits speed, so the first few of a sandbox are wide.
	narrowWindow, wideWindow, maxWideWindows = 64 << 10, 1 << 20, 8
	// grantBytes is the record of an HTTP/1 request in progress, without its text.
	grantBytes = 512
	// decompressorBytes covers the history and tables of package flate.
	decompressorBytes = 64 << 10
	// freeHeadBytes of a head's cost are part of the fixed cost of its connection or request.
	freeHeadBytes = 16 << 10
)

// memoryWait is how long a new connection or HTTP/2 request waits for the sandbox's others to free memory.
const memoryWait = 5 * time.Second

// errNoMemory is a FramingError, so that a plain response then passes unparsed.
const errNoMemory = head.FramingError("the sandbox has used up its share of the gateway's memory")

func headerCost(header http.Header) (cost int) {
	for name, values := range header {
		for _, value := range values {
			cost += fieldsCost(len(name)+len(value), 1)
		}
	}
	return cost
}

func fieldsCost(bytes, fields int) int { return 3*bytes + 128*fields }

// holding is the memory that one head, request or connection has taken.
type holding struct {
	memory *flow.Budget
	free   int // bytes that are not counted

	mu    sync.Mutex
	bytes int
	ended bool
}

// take reports whether the sandbox had n more bytes.
func (h *holding) take(n int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if counted := h.bytes + n - max(h.bytes, h.free); h.ended || counted > 0 && !h.memory.TryTake(counted) {
		return false
	}
	h.bytes += n
	return true
}

// takeHead takes what some text of a head needs once it is parsed.
func (h *holding) takeHead(text []byte) error {
	if !h.take(fieldsCost(len(text), bytes.Count(text, []byte("\n")))) {
		return errNoMemory
	}
	return nil
}

// await is take, except that it waits up to memoryWait. It also leaves some memory for the
// requests that have begun, which would otherwise all fail at their next step.
func (h *holding) await(ctx context.Context, n int) bool {
	ctx, cancel := context.WithTimeout(ctx, memoryWait)
	defer cancel()
	room := n + int(h.memory.Used()/4)
	if h.memory.Take(ctx, room) != nil {
		return false
	}
	h.memory.Give(room - n)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.bytes += n
	return true
}

// give returns up to n bytes.
func (h *holding) give(n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	left := max(0, h.bytes-n)
	if counted := h.bytes - max(left, h.free); counted > 0 {
		h.memory.Give(counted)
	}
	h.bytes = left
}

// reset gives everything back.
func (h *holding) reset() { h.give(math.MaxInt) }

// end is reset, after which take fails.
func (h *holding) end() {
	h.mu.Lock()
	h.ended = true
	h.mu.Unlock()
	h.reset()
}
