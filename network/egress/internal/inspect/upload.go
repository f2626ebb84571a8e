package inspect

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	// maxKeptBytes is about the most that an HTTP/2 server lets a client send unasked.
	maxKeptBytes = 1 << 20
	// keptCost is the memory of one kept byte, in a slice that grows.
	keptCost = 2
	// readGrace is how long a read may delay the end of its attempt, in case another follows.
	readGrace = time.Second
)

// upload is the body of a request that net/http sends. An HTTP/2 server that retires a
// connection leaves some requests unprocessed, and no handler can tell the guest to send them
// again. So upload keeps what has been read, until the request has a response.
type upload struct {
	body  io.ReadCloser
	grant *grant

	mu      sync.Mutex
	open    *attempt // nil once the transport has closed it
	reading bool     // from body
	final   bool     // no other attempt can follow
	closed  bool     // body has been closed
	kept    []byte
	sent    int // of kept, by the open attempt
	buffer  int // the transport's, which an HTTP/2 server can make as large as 512 KiB
}

// attempt reads an upload from its start.
type attempt struct{ *upload }

// newAttempt is for [http.Request.GetBody].
func (u *upload) newAttempt() (io.ReadCloser, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.final || u.reading {
		return nil, errors.New("the request's body cannot be sent again")
	}
	u.open, u.sent = &attempt{u}, 0
	return u.open, nil
}

func (a *attempt) Read(p []byte) (n int, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.open != a:
		return 0, http.ErrBodyReadAfterClose
	case len(p) > a.buffer && !a.grant.take(len(p)-a.buffer):
		return 0, errNoMemory
	}
	if a.buffer = max(a.buffer, len(p)); a.sent < len(a.kept) {
		n = copy(p, a.kept[a.sent:])
		a.sent += n
	} else {
		n, err = a.readBody(p)
		if a.final = a.final || len(a.kept)+n > maxKeptBytes || !a.grant.memory.TryTakeSpare(keptCost*n); !a.final {
			a.kept, a.sent = append(a.kept, p[:n]...), a.sent+n
		}
	}
	a.release()
	return n, err
}

// readBody needs the lock, and lets go of it while it waits.
func (u *upload) readBody(p []byte) (int, error) {
	u.reading = true
	u.mu.Unlock()
	defer func() {
		u.mu.Lock()
		u.reading = false
	}()
	return u.body.Read(p)
}

func (a *attempt) Close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open != a {
		return nil
	}
	if a.open = nil; a.reading && !a.final { // the transport waits for that read, which only closing body can end
		time.AfterFunc(readGrace, func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.final = a.final || a.open == nil && a.reading
			a.release()
		})
	}
	a.release()
	return nil
}

// settle takes the result of sending the request.
func (u *upload) settle(err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.final = true; err != nil {
		u.open = nil
	}
	u.release()
}

// release frees what no attempt needs any more. It needs the lock.
func (u *upload) release() {
	if !u.final || u.open != nil && u.sent < len(u.kept) {
		return
	}
	if len(u.kept) > 0 {
		u.grant.memory.GiveSpare(keptCost * len(u.kept))
		u.kept, u.sent = nil, 0
	}
	if u.open == nil && !u.closed {
		u.closed = true
		_ = u.body.Close()
	}
}
